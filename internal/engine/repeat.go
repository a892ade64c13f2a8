package engine

import (
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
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
	saidNo := status >= http.StatusMultipleChoices && status < http.StatusInternalServerError
	if saidNo || namesThrottle || v.Throttle != nil || v.Collision || v.Busy {
		return Refused
	}
	return InDoubt
}

func neverLeft(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok && (op.Op == "dial" || op.Op == "proxyconnect") {
		return true
	}
	if has[*net.DNSError](err) || has[*tls.CertificateVerificationError](err) {
		return true
	}
	reachedHTTPClient := has[*smithyhttp.ResponseError](err) || has[*smithyhttp.RequestSendError](err)
	return !reachedHTTPClient && !has[*smithy.CanceledError](err)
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
