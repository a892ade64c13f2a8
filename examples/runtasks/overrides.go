package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxOverridesSize = 256 << 20
	maxItems         = 1_000_000 // the runner's limit

	exampleLine = `{"containerOverrides":[{"name":"main","command":["resize","a.png"]}]}`
)

// readOverrides also writes the overrides to digest, in a form that does not
// depend on how the file was saved.
func readOverrides(path string, digest io.Writer) ([]types.TaskOverride, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxOverridesSize+1))
	if err != nil {
		return nil, err
	}
	items, err := parseOverrides(text, digest)
	if err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return items, err
}

// parseOverrides takes JSON Lines, objects that span lines, or one array of them.
func parseOverrides(text []byte, digest io.Writer) (items []types.TaskOverride, altered error) {
	if len(text) > maxOverridesSize {
		return nil, errors.New("larger than 256 MiB")
	}
	if bytes.IndexByte(text, 0) >= 0 {
		return nil, errors.New("has NUL bytes: save it as UTF-8")
	}
	values := json.NewDecoder(bytes.NewReader(text))
	failAt := func(offset int64, err error) error {
		before := text[:len(text)-len(bytes.TrimLeft(text[offset:], ", \t\r\n"))]
		return fmt.Errorf("line %d: %w", 1+bytes.Count(before, []byte("\n")), err)
	}
	inArray := bytes.HasPrefix(bytes.TrimSpace(text), []byte("["))
	if inArray {
		_, _ = values.Token()
	}
	var offsets []int64 // where each value begins, and the last ends
	var value json.RawMessage
	for offsets = append(offsets, values.InputOffset()); values.More(); offsets = append(offsets, values.InputOffset()) {
		offset := offsets[len(offsets)-1]
		if err := values.Decode(&value); err != nil {
			return nil, failAt(offset, fmt.Errorf("not JSON (%w): want lines such as %s", err, exampleLine))
		}
		if len(offsets) > maxItems {
			return nil, failAt(offset, fmt.Errorf("more than %d tasks: split the job", maxItems))
		}
	}
	for i, end := range offsets[1:] {
		item, err := parseOverride(bytes.TrimLeft(text[offsets[i]:end], ", \t\r\n"), digest)
		if isAltered := errors.As(err, new(alteredError)); err != nil && !isAltered {
			return nil, failAt(offsets[i], err)
		} else if isAltered && altered == nil {
			altered = failAt(offsets[i], err)
		}
		items = append(items, item)
	}
	if rest := string(bytes.TrimSpace(text[values.InputOffset():])); inArray && rest != "]" || !inArray && rest != "" {
		return nil, failAt(values.InputOffset(), errors.New("the brackets do not match: want one object on each line, or one array"))
	}
	if len(items) == 0 {
		return nil, fmt.Errorf("no tasks: want lines such as %s", exampleLine)
	}
	return items, altered
}

func parseOverride(value json.RawMessage, digest io.Writer) (item types.TaskOverride, _ error) {
	if !utf8.Valid(value) {
		return item, errors.New("not UTF-8: save the file as UTF-8")
	}
	var fields map[string]any
	if json.Unmarshal(value, &fields) != nil || fields == nil {
		return item, fmt.Errorf("want an object such as %s", exampleLine)
	}
	altered := findAlteration(value, fields)
	if err := json.NewEncoder(digest).Encode(fields); err != nil {
		return item, err
	}
	for name, field := range fields { // a task's are text, where a container's are numbers
		if number, ok := field.(float64); ok && (strings.EqualFold(name, "cpu") || strings.EqualFold(name, "memory")) {
			fields[name] = strconv.FormatFloat(number, 'f', -1, 64)
		}
	}
	value, err := json.Marshal(fields) // which writes 2048.0 as 2048
	if err != nil {
		return item, err
	}
	strict := json.NewDecoder(bytes.NewReader(value))
	strict.DisallowUnknownFields() // a misspelt field would run the task without its input
	err = strict.Decode(&item)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return item, fmt.Errorf("field %s is a JSON %s, want %s", mismatch.Field, mismatch.Value, jsonKind(mismatch))
	} else if err != nil {
		return item, fmt.Errorf("%w: want what \"aws ecs run-task --overrides\" takes, such as %s", err, exampleLine)
	}
	for _, container := range item.ContainerOverrides {
		if aws.ToString(container.Name) == "" {
			return item, errors.New(`a container override has no "name"`)
		}
	}
	return item, altered
}

// alteredError is about JSON that decodes, but not to what it says. It comes with the items.
type alteredError string

func (e alteredError) Error() string { return string(e) }

func findAlteration(value json.RawMessage, fields map[string]any) error {
	for _, escape := range escapes.FindAllSubmatch(value, -1) {
		if escape[1] != nil {
			return alteredError(string(escape[0]) + " is half of a character, whose other half is missing")
		}
	}
	if name := listWithNull("", fields); name != "" {
		return alteredError("field " + name + " holds a null: remove it, or give it a value")
	}
	return nil
}

// escapes matches each escape of JSON, and captures a surrogate that is not one of a pair.
var escapes = regexp.MustCompile(`(?i)\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f]..)|.)`)

// listWithNull returns the name of an array, at any depth, that holds a null.
func listWithNull(name string, value any) (found string) {
	switch v := value.(type) {
	case map[string]any:
		for name, field := range v {
			found = cmp.Or(found, listWithNull(name, field))
		}
	case []any:
		for _, element := range v {
			if element == nil {
				return name
			}
			found = cmp.Or(found, listWithNull(name, element))
		}
	}
	return found
}

func jsonKind(mismatch *json.UnmarshalTypeError) string {
	switch mismatch.Type.Kind().String() {
	case "string":
		return "text in quotes"
	case "slice":
		return "an array"
	case "struct":
		return "an object (PowerShell's ConvertTo-Json needs -Depth 9)"
	}
	return "a whole number without quotes"
}
