package s3client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/middleware"
	"github.com/aws/smithy-go/tracing"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/evenkeel-go/evenkeel/hedging"
	"github.com/evenkeel-go/evenkeel/internal/sdkshim"
	"github.com/evenkeel-go/evenkeel/s3client/internal/download"
	"github.com/evenkeel-go/evenkeel/s3client/internal/throughput"
)

// resumer asks for the rest of a download by running the call's retry loop
// again, which signs the new range. Only one goroutine uses it at a time.
type resumer struct {
	body  *download.Body // of the attempt that has just been made
	armed *download.Body // once the call has returned it; further attempts are its resumes

	request *smithyhttp.Request // unsigned
	next    middleware.FinalizeHandler
	output  *s3.GetObjectOutput

	response *http.Response // to the latest resume, and its body
	source   *download.Source
}

// adopt takes over a successful GetObject's body, if it can be resumed.
func (r *resumer) adopt(a *attempt, response *http.Response, won *request, release context.CancelFunc) bool {
	span, resumable := download.SpanOf(response)
	src := download.Source{Reader: response.Body, Closer: response.Body, Release: release, Offset: span.First, Addr: won.route.Addr()}
	switch {
	case r.armed != nil:
		// The steps above get nothing to check or to log: the first response's
		// checksum covers these bytes too.
		for name := range response.Header {
			if strings.HasPrefix(name, "X-Amz-Checksum-") {
				delete(response.Header, name)
			}
		}
		r.dropSource()
		taken := src
		r.response, r.source, response.Body = response, &taken, http.NoBody
	case response.Header.Get("Content-Encoding") != "" && !canCopy(a.call.httpClient): // which may decode it
		return false
	case resumable && !isObjectLambda(a.call.op.bucket, a.signed.URL.Host):
		options := a.downloadOptions(span, won)
		options.HasLength = response.ContentLength >= 0
		r.body = download.NewBody(a.call, span, src, options)
		response.Body = r.body
	default:
		return false
	}
	return true
}

// isObjectLambda knows an alias, an ARN and a host. Such a function makes its bytes
// anew for each request, and may well keep the stored object's ETag.
func isObjectLambda(bucket, host string) bool {
	return strings.HasSuffix(bucket, "--ol-s3") || strings.Contains(bucket, ":s3-object-lambda:") ||
		strings.Contains(host, "--ol-s3.") || strings.Contains(host, "s3-object-lambda")
}

func (a *attempt) downloadOptions(span download.Span, won *request) download.Options {
	shared := a.call.shared
	bodies := shared.classes.get(classKey{endpoint: a.signed.URL.Host, operation: "GetObject body", size: sizeClassOf(span.Size())})
	o := download.Options{
		Policy: hedging.Off, Budget: &bodies.budget, Silences: &bodies.trigger, Peers: &bodies.peers,
		RoundTrip: a.class.trigger.Median(),
		// A server that took long to answer will take as long to answer a resume.
		StallTimeout: shared.settings.stalls(1) + 2*time.Since(won.since()),
	}
	if a.call.hedging {
		o.Policy = shared.settings.Hedging
	}
	return o
}

func (r *resumer) dropSource() {
	if r.source != nil {
		r.source.Close()
	}
	r.response, r.source = nil, nil
}

// arm lets the body resume from now on. It returns a copy of the output for the
// caller, because each pass through the loop writes into the original.
func (r *resumer) arm(ctx context.Context, req *smithyhttp.Request, next middleware.FinalizeHandler, output *s3.GetObjectOutput) *s3.GetObjectOutput {
	callers := *output
	shown, _, ctx := sdkshim.ForkInterceptors(ctx)
	if shown != nil {
		shown.Output = &callers
	}
	r.armed, r.request, r.next, r.output = r.body, req, next, output
	r.body.Arm(ctx)
	return &callers
}

// LeaveStack is for middleware that runs the stack again. A stack serves one pass at a
// time, so the body of the last no longer resumes.
func (c *call) LeaveStack() {
	if body := c.resumer.armed; body != nil {
		body.Disarm()
		c.resumer, c.history = resumer{}, history{}
	}
}

// Fetch implements download.Origin, as do the methods that follow.
func (c *call) Fetch(ctx context.Context, span download.Span, offset int64, avoid []netip.Addr) (*download.Source, error) {
	r := &c.resumer
	ctx, trace := tracing.StartSpan(ctx, "evenkeel.Resume")
	defer trace.End()

	*r.output = s3.GetObjectOutput{} // its maps and pointers are the caller's now
	c.step.Restart()
	c.history = history{needsFresh: true, avoid: avoid}
	out, _, err := c.runRetryLoop(ctx, rangeRequest(r.request, span, offset), r.next)
	if output, ok := out.Result.(*s3.GetObjectOutput); ok && err == nil && output.Body != nil {
		if r.source != nil {
			r.source.Above = output.Body
		} else {
			_ = output.Body.Close()
		}
	}
	// Middleware that reads a body at once fails on the empty one. The bytes are good all the same.
	if err == nil || r.source != nil {
		err = checkResumed(r.response, span, offset)
	}
	if err != nil {
		r.dropSource()
		return nil, explainResume(c.step.Explain(ctx, err), span)
	}
	src := r.source
	r.response, r.source = nil, nil
	return src, nil
}

func (*call) Passing(err error) bool {
	r := refusalOf(err)
	if r.status == 0 {
		return errors.As(err, new(*smithyhttp.RequestSendError)) && !errors.As(err, new(*tls.CertificateVerificationError))
	}
	outage := r.status >= http.StatusInternalServerError && r.status != http.StatusNotImplemented
	return outage && !r.namesThrottle()
}

func (c *call) Throttling() bool { return c.limits.Throttling() }

func (*call) Failure(delivered int64, err error) error {
	return &ResumeError{Delivered: delivered, Err: err}
}

func (c *call) Stopped(since time.Time, cause throughput.Cause, failed bool) {
	c.step.BodyStopped(since, string(cause), failed)
}

func (c *call) Resumed(ctx context.Context, cause throughput.Cause) {
	c.shared.counts.resumes.Add(1)
	c.client.Metrics().Resumed(ctx, string(cause))
}

func (c *call) HedgeDenied(ctx context.Context) {
	c.countHedge(ctx, &c.shared.counts.hedgesDenied, "denied")
}

func rangeRequest(original *smithyhttp.Request, span download.Span, offset int64) *smithyhttp.Request {
	req := original.Clone()
	for _, name := range []string{"If-None-Match", "If-Modified-Since", "If-Unmodified-Since", "X-Amz-Checksum-Mode"} {
		req.Header.Del(name)
	}
	req.Header.Set("If-Match", span.ETag)
	req.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", offset, span.End-1))
	// S3 takes a part number or a range, not both. The rest keeps its encoding.
	parameters := strings.Split(req.URL.RawQuery, "&")
	req.URL.RawQuery = strings.Join(slices.DeleteFunc(parameters, func(s string) bool { return strings.HasPrefix(s, "partNumber=") }), "&")
	return req
}

func checkResumed(response *http.Response, want download.Span, offset int64) error {
	if response == nil {
		return errors.New("the server sent no content")
	}
	got, ok := download.SpanOf(response)
	switch {
	case got.ETag != want.ETag || got.Version != want.Version:
		return &ObjectChangedError{ETag: want.ETag}
	case !ok || response.StatusCode != http.StatusPartialContent || got.First != offset || got.End != want.End || got.Total != want.Total:
		return fmt.Errorf("asked for bytes %d-%d/%d, and got status %d with Content-Range %q",
			offset, want.End-1, want.Total, response.StatusCode, response.Header.Get("Content-Range"))
	}
	return nil
}

func explainResume(err error, span download.Span) error {
	switch refusalOf(err).status {
	case http.StatusPreconditionFailed, http.StatusNotFound, http.StatusRequestedRangeNotSatisfiable:
		return &ObjectChangedError{ETag: span.ETag, Err: err}
	}
	if errors.Is(err, io.EOF) { // a connection that closed before it answered
		return &smithyhttp.RequestSendError{Err: io.ErrUnexpectedEOF}
	}
	return err
}
