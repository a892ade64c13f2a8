package engine

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/evenkeel-go/evenkeel/internal/sdkshim"
)

// Fate is what became of a request that failed.
type Fate int

const (
	// NotSent had no connection or no DNS answer, or its last byte was held back.
	NotSent Fate = iota + 1
	// Refused was turned away by the service, and is assumed to have had no effect.
	Refused
	// InDoubt was sent whole, and then had no answer, a broken one, or a 5xx that
	// names no throttle. It may have taken effect, or may yet.
	InDoubt
)

// Effect is what a call does to the server's state.
type Effect int

const (
	// Writes is the safe guess: a late or second request may undo or double something.
	Writes Effect = iota
	// WritesOnce is a write whose late or second request changes nothing.
	WritesOnce
	// Reads changes nothing at all.
	Reads
)

// MayRepeat is the one rule for what Evenkeel may send again, beyond the attempts
// that the SDK makes for reasons of its own.
func (e Effect) MayRepeat(f Fate) bool { return f != InDoubt || e != Writes }

// readPrefixes begin the names of AWS's operations that store nothing. What a
// poll has taken and lost comes back by itself.
var readPrefixes = []string{
	"Get", "List", "Describe", "Head", "BatchGet", "BatchDescribe", "TransactGet", "Query", "Scan", "Search", "Lookup",
	"Filter", "Validate", "AssumeRole", "Encrypt", "Decrypt", "GenerateDataKey", "Receive", "Poll",
}

// tokenFields make a second request with the same value count as the first.
var tokenFields = []string{"ClientToken", "ClientRequestToken", "IdempotencyToken"}

// A token may be trusted for this long. Private CA keeps one for five minutes, DynamoDB for ten, and ECS for an hour or more.
const shortestTokenLife, ecsTokenLife = 4 * time.Minute, 50 * time.Minute

// outlivesToken tells whether Evenkeel's waits and attempts have made a repeat so late
// that the service may take it for a new write.
func (s *Step) outlivesToken() bool {
	if !s.hasToken || s.doubt == nil {
		return false
	}
	late := time.Since(s.doubtedAt)
	if lifted := s.liftedLimit(); lifted == 0 || s.sent <= lifted { // the attempt would be made without Evenkeel too
		late = min(late, s.Waited())
	}
	return late > ecsTokenLife || late > shortestTokenLife && s.client.ID != "ECS"
}

// EffectOf goes by AWS's conventions for names.
func EffectOf(operation string, input any) Effect {
	switch {
	case slices.ContainsFunc(readPrefixes, func(prefix string) bool { return strings.HasPrefix(operation, prefix) }):
		return Reads
	case slices.ContainsFunc(tokenFields, func(field string) bool { return sdkshim.Text(input, field) != "" }):
		return WritesOnce
	}
	return Writes
}

// fate reads the error of an attempt, together with what its service made of it.
func (v *Verdict) fate(err error) Fate {
	if v.Fate != 0 {
		return v.Fate
	}
	status := StatusOf(err)
	if status == 0 {
		if neverLeft(err) {
			return NotSent
		}
		return InDoubt
	}
	_, namesThrottle := retry.DefaultThrottleErrorCodes[CodeOf(err)]
	if saysNo(status) || namesThrottle || v.Throttle != nil || v.Collision || v.Busy {
		return Refused
	}
	return InDoubt
}

func neverLeft(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok && (op.Op == "dial" || op.Op == "proxyconnect") {
		return true
	}
	return has[*net.DNSError](err) || has[*tls.CertificateVerificationError](err) || isMalformed(err)
}

// isMalformed tells whether net/http has refused a request's header. Its error has no type.
func isMalformed(err error) bool {
	failed, ok := errors.AsType[*url.Error](err)
	return ok && failed.Err != nil && strings.Contains(failed.Err.Error(), "http: invalid header field")
}

func reachedHTTPClient(err error) bool {
	return has[*smithyhttp.ResponseError](err) || has[*smithyhttp.RequestSendError](err) || has[*smithy.CanceledError](err)
}

const witnessID = "evenkeel.Witness"

// witness is the part of a write's [Step] that sees each response, below all of the user's middleware.
type witness Step

func (*witness) ID() string { return witnessID }

func (w *witness) HandleDeserialize(ctx context.Context, in middleware.DeserializeInput, next middleware.DeserializeHandler) (
	middleware.DeserializeOutput, middleware.Metadata, error,
) {
	out, metadata, err := next.HandleDeserialize(ctx, in)
	w.response, _ = out.RawResponse.(*smithyhttp.Response)
	return out, metadata, err
}

// fateOnTheWire is for an error that is not the HTTP client's. It may have kept the
// request from leaving, or middleware may have put it in place of the answer.
func (s *Step) fateOnTheWire() Fate {
	switch {
	case s.response == nil || s.response.Response == nil:
		return NotSent
	case saysNo(s.response.StatusCode):
		return Refused
	}
	return InDoubt
}

func saysNo(status int) bool {
	return status >= http.StatusMultipleChoices && status < http.StatusInternalServerError
}

// CodeOf returns the server's error code, or "" if it gave none.
func CodeOf(err error) string {
	if api, ok := errors.AsType[smithy.APIError](err); ok && api.ErrorCode() != "UnknownError" {
		return api.ErrorCode()
	}
	return ""
}

// AmbiguousWriteError ends a write that failed, but of which a request was sent
// whole and was not refused. That request may have taken effect, or may yet.
type AmbiguousWriteError struct {
	// Err is the error of the last attempt, which the write itself may have caused.
	Err error
}

func (e *AmbiguousWriteError) Error() string {
	return "evenkeel: the write may stand, because a request was sent and its outcome is unknown: " + e.Err.Error()
}

// Unwrap returns Err.
func (e *AmbiguousWriteError) Unwrap() error { return e.Err }
