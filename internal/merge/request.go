package merge

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/evenkeel-go/evenkeel/internal/sdkshim"
)

const signingID = "Signing"

// digest stands for a request, or part of one, without holding its secrets.
type digest [sha256.Size]byte

// read is what one call asks for. It does not change.
type read struct {
	serial  uint64 // lower for a call that began to wait earlier
	body    []byte
	members map[string]json.RawMessage // without the list
	items   []string

	// alike is equal for calls that would be sent alike apart from their items.
	alike digest
}

// readOf returns nil for a call that must go alone.
func readOf(c *Call, req *smithyhttp.Request) *read {
	op, stack := c.op, c.stack
	route, shown := sdkshim.RouteOf(stack)
	if _, signs := stack.Finalize.Get(signingID); !signs || !shown || !req.IsStreamSeekable() {
		c.bucket.Note("Some reads are not merged, because their middleware stack has an unknown shape.")
		return nil
	}
	body, err := io.ReadAll(req.GetStream())
	r := &read{serial: c.merger.serials.Add(1), body: body}
	if req.RewindStream() != nil || err != nil || json.Unmarshal(body, &r.members) != nil {
		return nil
	}
	if op.List != "" {
		_, paged := r.members["nextToken"]
		_, cut := r.members["maxResults"]
		if paged || cut || json.Unmarshal(r.members[op.List], &r.items) != nil || !isPlainList(r.items, op.Limit) {
			return nil
		}
		delete(r.members, op.List)
	}
	r.alike = sha256.Sum256(fmt.Appendf(nil, "%s %q %q %x", route, stack.List(), r.members, envelopeOf(req)))
	return r
}

// isPlainList refuses the lists that a server may read otherwise as part of a
// longer one: an empty list has a meaning of its own, and repeats may be refused.
func isPlainList(items []string, limit int) bool {
	names := make(map[string]bool, len(items))
	for _, item := range items {
		names[nameOf(item)] = true
	}
	return len(items) > 0 && len(items) <= limit && len(names) == len(items) && !names[""]
}

// nameOf returns what an ID and each form of its ARN have in common.
func nameOf(item string) string { return item[strings.LastIndexByte(item, '/')+1:] }

// bodyWith returns the read's body with another list.
func (r *read) bodyWith(op *Operation, items []string) []byte {
	members := maps.Clone(r.members)
	members[op.List], _ = json.Marshal(items) // neither strings nor parsed JSON can fail
	body, _ := json.Marshal(members)
	return body
}

func payloadHash(body []byte) string {
	sum := sha256.Sum256(body)
	return hex.EncodeToString(sum[:])
}

// envelopeOf covers a request's URL and headers. For a signed request that
// includes the access key, and the region and service that it is signed for.
func envelopeOf(req *smithyhttp.Request) digest {
	header := maps.Clone(req.Header)
	maps.DeleteFunc(header, func(name string, _ []string) bool { return isIncidental(name) })
	header["Authorization"] = nil
	signer, _, _ := strings.Cut(req.Header.Get("Authorization"), ", SignedHeaders=")
	return sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q %q", req.Method, req.URL, req.Host, signer, header))
}

// isIncidental tells whether a header differs from call to call without
// changing the answer.
func isIncidental(header string) bool {
	switch header = strings.ToLower(header); header {
	case "amz-sdk-invocation-id", "amz-sdk-request", "content-length", "user-agent", "x-amz-user-agent", "x-amz-date",
		"x-amzn-trace-id", "traceparent", "tracestate", "b3", "uber-trace-id", "sentry-trace", "x-cloud-trace-context":
		return true
	}
	return strings.HasPrefix(header, "x-b3-") || strings.HasPrefix(header, "x-datadog-")
}

// carrier is the sender's request as it reached the bottom of its stack, with
// the means to send it. It outlives the sender's call if need be.
type carrier struct {
	ctx     context.Context // never ends, and holds the identity that signs
	request *smithyhttp.Request
	signing middleware.FinalizeMiddleware
	next    middleware.DeserializeHandler
}

// send signs and sends the carrier with another body.
func (c *carrier) send(ctx context.Context, body []byte) (*answer, error) {
	req, err := c.request.SetStream(bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if attempt, _, hasDeadline := strings.Cut(req.Header.Get("Amz-Sdk-Request"), "; ttl="); hasDeadline {
		req.Header.Set("Amz-Sdk-Request", attempt)
	}

	// What was added after signing stays unsigned, since a proxy may change it.
	_, signed, _ := strings.Cut(req.Header.Get("Authorization"), ", SignedHeaders=")
	signed, _, _ = strings.Cut(signed, ",")
	unsigned, names := req.Header.Clone(), append(strings.Split(signed, ";"), "authorization")
	maps.DeleteFunc(unsigned, func(name string, _ []string) bool { return slices.Contains(names, strings.ToLower(name)) })
	maps.DeleteFunc(req.Header, func(name string, _ []string) bool { return unsigned[name] != nil })

	var a *answer
	_, _, err = c.signing.HandleFinalize(v4.SetPayloadHash(ctx, payloadHash(body)), middleware.FinalizeInput{Request: req},
		middleware.FinalizeHandlerFunc(func(ctx context.Context, _ middleware.FinalizeInput) (
			_ middleware.FinalizeOutput, _ middleware.Metadata, err error,
		) {
			maps.Copy(req.Header, unsigned)
			out, _, err := c.next.HandleDeserialize(ctx, middleware.DeserializeInput{Request: req})
			if err == nil {
				a, err = answerOf(out.RawResponse)
			}
			return middleware.FinalizeOutput{}, middleware.Metadata{}, err
		}))
	return a, err
}
