package batch

import (
	"fmt"
	"math/big"
	"reflect"
	"slices"
	"strings"
)

// ownEntries returns the entries of DynamoDB's input that an answer lists as unprocessed,
// or the zero Value if it lists any other. The list itself is never sent, because middleware
// may have rewritten it for the caller: AWS's Database Encryption SDK puts plaintext there.
func ownEntries(input, listed reflect.Value) reflect.Value {
	own := reflect.MakeMap(input.Type())
	for name, left := range listed.Seq2() {
		if size(left) == 0 {
			continue
		}
		if name = inputName(input, name); !name.IsValid() {
			return reflect.Value{}
		}
		table := clone(input.MapIndex(name))
		entries := entriesOf(table)
		sent := map[string][]reflect.Value{}
		for _, entry := range entries.Seq2() {
			id := content(entry, "")
			sent[id] = append(sent[id], entry)
		}
		entries.SetZero()
		for _, entry := range entriesOf(left).Seq2() {
			id := content(entry, "")
			if len(sent[id]) == 0 {
				return reflect.Value{}
			}
			entries.Set(reflect.Append(entries, sent[id][0]))
			sent[id] = sent[id][1:]
		}
		own.SetMapIndex(name, table)
	}
	return own
}

// inputName allows for an answer that names a table whose ARN the input gave.
func inputName(input, name reflect.Value) reflect.Value {
	if input.MapIndex(name).IsValid() {
		return name
	}
	arns := slices.DeleteFunc(input.MapKeys(), func(key reflect.Value) bool {
		return !strings.HasSuffix(key.String(), ":table/"+name.String())
	})
	if len(arns) != 1 {
		return reflect.Value{}
	}
	return arns[0]
}

// entriesOf returns one table's writes, or its keys to read.
func entriesOf(table reflect.Value) reflect.Value {
	if table.Kind() == reflect.Struct {
		return field(table, "Keys")
	}
	return table
}

// content is the same for values that DynamoDB takes for equal: it may spell a number
// otherwise, and reorder a set. member is the attribute type that holds v, such as "NS".
func content(v reflect.Value, member string) string {
	var parts []string
	switch v.Kind() {
	case reflect.Invalid:
		return "nil"
	case reflect.Interface, reflect.Pointer:
		return content(v.Elem(), member)
	case reflect.Struct:
		member = strings.TrimPrefix(v.Type().Name(), "AttributeValueMember")
		for f, value := range v.Fields() {
			if f.IsExported() {
				parts = append(parts, content(value, member))
			}
		}
	case reflect.Map:
		for key, value := range v.Seq2() {
			parts = append(parts, fmt.Sprintf("%q:%s", key, content(value, "")))
		}
		slices.Sort(parts)
	case reflect.Slice:
		if v.Type().Elem().Kind() == reflect.Uint8 {
			return fmt.Sprintf("%x;", v)
		}
		for _, element := range v.Seq2() {
			parts = append(parts, content(element, member))
		}
		if member == "SS" || member == "NS" || member == "BS" {
			slices.Sort(parts)
		}
	default:
		text := fmt.Sprint(v)
		if member == "N" || member == "NS" {
			if number, ok := new(big.Rat).SetString(text); ok {
				text = number.String()
			}
		}
		return fmt.Sprintf("%q", text)
	}
	return member + "(" + strings.Join(parts, ",") + ")"
}
