package batch

import (
	"reflect"
	"slices"
	"strings"
)

const inDoubtMessage = "evenkeel: this entry was sent again and its outcome is unknown, so it may have been applied"

// Call follows the entries of one batch through its requests. It never changes the input.
type Call struct {
	op         *Operation
	input      reflect.Value
	isThrottle func(code, message string) bool
	digest     uint64 // of the latest request's input, before any middleware saw it

	answer reflect.Value // the outputs so far, joined; invalid until the first
	// results has each entry's latest result or failure. unmatched has failures that name no entry.
	results, unmatched []reflect.Value
	sent               []int // the entries of the latest request
}

// Begin takes the caller's input, and what tells a refused entry from one that failed otherwise.
func (op *Operation) Begin(input any, isThrottle func(code, message string) bool) *Call {
	c := &Call{op: op, input: reflect.ValueOf(input), isThrottle: isThrottle}
	c.digest = exactly.digest(c.input)
	if op.Unprocessed == "" {
		c.results = make([]reflect.Value, op.Size(input))
		for i := range c.results {
			c.sent = append(c.sent, i)
		}
	}
	return c
}

// WentAsGiven tells whether the input is still as it was, and is what the first request was made from.
// If middleware has changed it, results may belong to other entries, and a resend would change them twice.
func (c *Call) WentAsGiven(serialized any) bool {
	return exactly.digest(c.input) == c.digest &&
		(serialized == c.input.Interface() || exactly.digest(reflect.ValueOf(serialized)) == c.digest)
}

// IsRest tells whether a further request is made from exactly what [Call.Rest] returned.
func (c *Call) IsRest(serialized any) bool {
	return exactly.digest(reflect.ValueOf(serialized)) == c.digest
}

// Refused counts the entries that an output refuses, and gives the words of one refusal.
func (c *Call) Refused(output any) (n int, code, message string) {
	op := c.op
	if op.Unprocessed != "" {
		return size(field(reflect.ValueOf(output), op.Unprocessed)), op.Unprocessed, "some entries were left for later"
	}
	if list := field(reflect.ValueOf(output), op.Results+op.Failures); list.IsValid() {
		for _, result := range list.Seq2() {
			if c.isRefused(result) {
				n, code, message = n+1, text(result, op.Code), text(result, op.Message)
			}
		}
	}
	return n, code, message
}

func (c *Call) isRefused(result reflect.Value) bool {
	code := text(result, c.op.Code)
	return code != "" && c.isThrottle(code, text(result, c.op.Message))
}

// Add takes the output of the latest request.
func (c *Call) Add(output any) {
	op, later := c.op, clone(reflect.ValueOf(output).Elem())
	listed := field(later, op.Results+op.Failures+op.Unprocessed)
	list := clone(listed)
	switch {
	case op.Failures != "":
		c.matchFailures(list)
	case op.Results != "" && list.Len() == len(c.sent):
		for i, entry := range c.sent {
			c.results[entry] = list.Index(i)
		}
	case op.Results != "" && c.answer.IsValid():
		c.Lost()
	case op.Results != "":
		c.results = nil // they cannot be matched, so the answer stays as it is
	}
	if !c.answer.IsValid() {
		c.answer = later
		return
	}
	c.joinCapacities(later)
	listed.SetZero()
	join(c.answer, later)
	if op.Unprocessed != "" {
		set(c.answer, op.Unprocessed, list)
	}
}

// matchFailures lets a failure tell more of its entry than the input did, such as its version.
func (c *Call) matchFailures(failures reflect.Value) {
	entries := field(c.input, c.op.Entries)
	waiting := map[[2]string][]int{}
	for _, i := range c.sent {
		c.results[i] = reflect.Value{}
		id := c.identify(entries.Index(i))
		waiting[id] = append(waiting[id], i)
	}
	for _, failure := range failures.Seq2() {
		id := c.identify(failure)
		if len(waiting[id]) == 0 {
			id[1] = ""
		}
		found := waiting[id]
		// A key may be named twice with different conditions, and the failure does not say for which.
		ambiguous := slices.ContainsFunc(found, func(i int) bool {
			return !reflect.DeepEqual(entries.Index(i).Interface(), entries.Index(found[0]).Interface())
		})
		if len(found) > 0 && !ambiguous {
			c.results[found[0]], waiting[id] = failure, found[1:]
		} else {
			c.unmatched = append(c.unmatched, failure)
		}
	}
}

func (c *Call) identify(v reflect.Value) (id [2]string) {
	for i, name := range c.op.By {
		id[i] = text(v, name)
	}
	return id
}

// joinCapacities adds up DynamoDB's ConsumedCapacity: by entry where each has one, and otherwise by table.
func (c *Call) joinCapacities(later reflect.Value) {
	const name = "ConsumedCapacity"
	sums, more := field(c.answer, name), field(later, name)
	if sums.Kind() != reflect.Slice {
		return
	}
	byEntry := sums.Len() == len(c.results) && more.Len() == len(c.sent)
	for i := range more.Len() {
		at := 0
		if byEntry {
			at = c.sent[i]
		}
		for !byEntry && at < sums.Len() && text(sums.Index(at), "TableName") != text(more.Index(i), "TableName") {
			at++
		}
		if at == sums.Len() {
			sums.Set(reflect.Append(sums, more.Index(i)))
		} else {
			join(sums.Index(at), more.Index(i))
		}
	}
	more.SetZero()
}

// Rest returns the input for the entries that may be sent again, or nil if there are none.
func (c *Call) Rest() any {
	var entries reflect.Value
	if c.op.Unprocessed != "" {
		entries = ownEntries(field(c.input, c.op.Entries), field(c.answer, c.op.Unprocessed))
	} else {
		all := field(c.input, c.op.Entries)
		entries, c.sent = reflect.Zero(all.Type()), c.refusedInOrder(all)
		for _, i := range c.sent {
			entries = reflect.Append(entries, all.Index(i))
		}
	}
	if size(entries) == 0 {
		return nil
	}
	input := clone(c.input.Elem())
	set(input, c.op.Entries, entries)
	c.digest = exactly.digest(input.Addr())
	return input.Addr().Interface()
}

// refusedInOrder leaves out a FIFO group unless all its entries from the first failure on were
// refused. Otherwise one would pass an entry that went before it, or trail one that came after.
func (c *Call) refusedInOrder(entries reflect.Value) (refused []int) {
	isFIFO := c.op.Target != "" && strings.HasSuffix(text(c.input, c.op.Target), ".fifo")
	failed, broken := map[string]bool{}, map[string]bool{}
	for i, result := range c.results {
		isRefused := c.isRefused(result)
		if isRefused {
			refused = append(refused, i)
		}
		if group := text(entries.Index(i), c.op.Group); isFIFO {
			failed[group] = failed[group] || result.IsValid()
			broken[group] = broken[group] || failed[group] && !isRefused
		}
	}
	return slices.DeleteFunc(refused, func(i int) bool { return broken[text(entries.Index(i), c.op.Group)] })
}

// Lost records that the latest request may have been applied. Its entries no longer count as refused.
func (c *Call) Lost() {
	for _, i := range c.sent {
		c.results[i] = clone(c.results[i])
		set(c.results[i], c.op.Code, reflect.ValueOf(c.op.InDoubt))
		set(c.results[i], c.op.Message, reflect.ValueOf(inDoubtMessage))
	}
}

// Answer returns one output for the whole input, which lists exactly what is left.
func (c *Call) Answer() any {
	op := c.op
	if name := op.Results + op.Failures; name != "" && c.results != nil {
		list, failures := reflect.Zero(field(c.answer, name).Type()), 0 // callers compare it with nil
		for _, result := range slices.Concat(c.results, c.unmatched) {
			if result.IsValid() {
				list = reflect.Append(list, result)
			}
			if text(result, op.Code) != "" {
				failures++
			}
		}
		if set(c.answer, name, list); op.Count != "" {
			set(c.answer, op.Count, reflect.ValueOf(failures))
		}
	}
	return c.answer.Addr().Interface()
}
