package engine

import (
	"cmp"
	"errors"
	"net/http"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"

	"github.com/evenkeel-go/evenkeel/internal/quota"
	"github.com/evenkeel-go/evenkeel/internal/sdkshim"
)

// BuiltIn returns a service with AWS's published quotas. One that has none is a table with no figures.
func (e *Engine) BuiltIn(serviceID string) *TableService {
	table := cmp.Or(quota.Of(serviceID), &quota.Table{Service: serviceID})
	return &TableService{Service: e.Service(table.Service), Table: table, findsOwners: true}
}

// refusalOf takes a 429 with no code for a throttle, and likewise a DynamoDB transaction
// that was cancelled for nothing but throttles.
func refusalOf(table *quota.Table, operation string, err error) quota.Refusal {
	r := quota.Refusal{Operation: operation, Code: CodeOf(err)}
	api, ok := errors.AsType[smithy.APIError](err)
	if !ok || r.Code == "" {
		if NamesThrottle(err) {
			r.Code = "TooManyRequests"
		}
		return r
	}
	r.Message, r.Reason = api.ErrorMessage(), sdkshim.Text(api, "Reason")
	causes := slices.DeleteFunc(sdkshim.CancellationCodes(api), func(code string) bool { return code == "None" })
	isOther := func(code string) bool { return !table.IsRate(quota.Refusal{Code: code}) }
	if len(causes) > 0 && !slices.ContainsFunc(causes, isOther) {
		r.Code = causes[0]
	}
	return r
}

// NamesThrottle knows the SDK's codes for a throttle, and a 429 that has no code to say otherwise.
func NamesThrottle(err error) bool {
	code := CodeOf(err)
	if _, listed := retry.DefaultThrottleErrorCodes[code]; listed || code == "TooManyRequests" {
		return true
	}
	return code == "" && StatusOf(err) == http.StatusTooManyRequests
}

// NoteOwnS3Table is for the report.
const NoteOwnS3Table = "An S3 client is paced by a table of your own, so its requests are neither hedged nor resumed."

// claimed, among a client's API options, marks a table of the user's own.
func claimed(*middleware.Stack) error { return nil }

// Claim keeps built-in tables that are applied later out of a client's *Options.
func (t *TableService) Claim(options any) {
	// With Evenkeel switched off altogether, no client is touched.
	if h, ok := sdkshim.HooksOf(options); ok && (!t.Settings.Disabled || !t.Environment.Disabled) {
		*h.APIOptions = append(slices.Clip(*h.APIOptions), claimed)
	}
}

// IsClaimed tells whether [TableService.Claim] has seen a client's *Options.
func IsClaimed(options any) bool {
	h, ok := sdkshim.HooksOf(options)
	return ok && h.HasAPIOption(claimed)
}

// Uninstall undoes any earlier installation in a client's *Options.
func Uninstall(options any) {
	if h, ok := sdkshim.HooksOf(options); ok {
		uninstall(h)
	}
}

// WasApplied is [IsInstalled] for a call that should have the user's own table.
// A built-in one in its place shows that the client has missed it.
func WasApplied(stack *middleware.Stack) bool {
	found, ok := stack.Initialize.Get(stepID)
	if step, isOurs := found.(*Step); isOurs {
		table := step.client.table
		return table == nil || table.Core || table.Service == "" // a user's table has no name
	}
	return ok
}
