package quota

import (
	"slices"
	"strings"
)

// Throttle is a refusal that waiting cures, in any protocol.
type Throttle struct {
	Code   string
	Status int
	// The code also has other meanings, if one of these is set. Message is how the message
	// starts: further on it may hold a user's name. Reason is part of the Reason field.
	Message, Reason string
	// Operations, if any, are the only ones that it is for. An entry may have a *.
	Operations []string
}

// Refusal is what an error says.
type Refusal struct{ Operation, Code, Message, Reason string }

func (t Throttle) matches(r Refusal) bool {
	return t.Code == r.Code && (t.Operations == nil || matchesAny(t.Operations, r.Operation)) &&
		strings.HasPrefix(strings.ToLower(r.Message), strings.ToLower(t.Message)) &&
		strings.Contains(strings.ToLower(r.Reason), strings.ToLower(t.Reason))
}

func (r Refusal) isAny(list []Throttle) bool {
	return slices.ContainsFunc(list, func(t Throttle) bool { return t.matches(r) })
}

// commonThrottles are the SDK's, less the codes that also mean a count or a clash.
var commonThrottles = []Throttle{
	{Code: "Throttling"}, {Code: "ThrottlingException"}, {Code: "ThrottledException"}, {Code: "Throttled"},
	{Code: "ThrottlingError"}, {Code: "RequestThrottled"}, {Code: "RequestThrottledException"},
	{Code: "TooManyRequests"}, {Code: "TooManyRequestsException"}, {Code: "RequestLimitExceeded"},
	{Code: "BandwidthLimitExceeded"}, {Code: "SlowDown"},
	{Code: "ProvisionedThroughputExceeded"}, {Code: "ProvisionedThroughputExceededException"},
	{Code: "LimitExceededException", Message: "Rate exceeded"},
}

// commonBusy is KMS throttling the service that called it, and Glue's limit on the runs of a job.
var commonBusy = []Throttle{
	{Code: "KMSThrottling"}, {Code: "KMSThrottlingException"}, {Code: "KmsThrottlingException"},
	{Code: "KmsThrottled"}, {Code: "KMS.ThrottlingException"}, {Code: "ConcurrentRunsExceededException"},
}

// lasting refusals read like the others, but no wait of minutes cures them: SES's
// and Bedrock's daily quotas, and a Lambda function that could not be set up.
var lasting = []Throttle{
	{Code: "Throttling", Message: "Daily message quota exceeded"},
	{Code: "ThrottlingException", Message: "Daily message quota exceeded"},
	{Code: "TooManyRequestsException", Message: "Daily message quota exceeded"},
	{Code: "ThrottlingException", Message: "Too many tokens per day"},
	{
		Code:    "ResourceConflictException",
		Message: "The operation cannot be performed at this time. The function is currently in the following state: Failed",
	},
}

// IsBusy tells whether a refusal passes when other work ends. Ask it before IsRate.
func (t *Table) IsBusy(r Refusal) bool {
	return (r.isAny(t.Busy) || r.isAny(commonBusy)) && !r.isAny(lasting)
}

// IsRate tells whether a refusal means that calls come too fast.
func (t *Table) IsRate(r Refusal) bool {
	return (r.isAny(t.Throttles) || r.isAny(commonThrottles)) && !r.isAny(lasting)
}
