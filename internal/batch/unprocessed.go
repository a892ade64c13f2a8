package batch

import (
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
		sent := map[uint64][]reflect.Value{}
		for _, entry := range entries.Seq2() {
			id := loosely.digest(entry)
			sent[id] = append(sent[id], entry)
		}
		entries.SetZero()
		for _, entry := range entriesOf(left).Seq2() {
			id := loosely.digest(entry)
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
