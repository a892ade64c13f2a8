package sim

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// maxReadAhead is the largest body that is read before a Delay. Socket buffers
// would take that much anyway, and net/http notices a departed client only once
// the body is read.
const maxReadAhead = 1 << 20

// S3Request is a request as a plan sees it, when its headers arrive.
type S3Request struct {
	// Seq numbers the requests from 1.
	Seq  int
	Time time.Time
	// Operation is the SDK's name, such as "GetObject", or empty for a rare one.
	Operation string
	Method    string
	Bucket    string
	Key       string
	Header    http.Header
	Query     url.Values
	Host      string
	// ContentLength includes any aws-chunked framing. It is -1 if unknown.
	ContentLength int64
	Conn          ConnInfo
}

// S3Fault is what happens to one request. The zero value passes it on. Faults
// combine, in the order of the fields. Any wait may be [Forever], and all end
// when the [Server] closes.
//
// On real HTTP/1.1 sockets the server cannot see a client leave while part of
// the request body is unread: during an Upload stall, or the Delay of a body over
// 1 MiB. Such a wait runs its course.
type S3Fault struct {
	// Delay holds the request. If the client leaves meanwhile, it is discarded.
	Delay time.Duration
	// LateCommit reads the whole body, waits this long whatever the client does,
	// and then passes the request on.
	LateCommit time.Duration
	// Drop closes the connection instead of passing the request on. net/http
	// repeats a GET or HEAD by itself when that happens on a reused connection.
	Drop bool
	// Error is sent instead of passing the request on.
	Error *APIError
	// DropReply passes the request on, then closes the connection with no reply.
	DropReply bool
	// Upload and Reply disturb the request body and the response body.
	Upload, Reply BodyFault
}

// S3Faults disturbs the requests to an S3 handler. It keeps no log; see [S3Log].
type S3Faults struct {
	next      http.Handler
	plan      func(S3Request) S3Fault
	requests  atomic.Int64
	bytesSent atomic.Int64
}

// NewS3Faults asks plan what to do with each request to next. A nil plan lets
// everything through.
func NewS3Faults(next http.Handler, plan func(S3Request) S3Fault) *S3Faults {
	return &S3Faults{next: next, plan: orHealthy(plan)}
}

func orHealthy(plan func(S3Request) S3Fault) func(S3Request) S3Fault {
	if plan == nil {
		return func(S3Request) S3Fault { return S3Fault{} }
	}
	return plan
}

// Requests counts the requests that have arrived.
func (f *S3Faults) Requests() int { return int(f.requests.Load()) }

// BytesSent counts the bytes of response bodies handed to connections, whether
// or not a client read them.
func (f *S3Faults) BytesSent() int64 { return f.bytesSent.Load() }

func (f *S3Faults) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	t := s3TargetOf(r)
	fault := f.plan(S3Request{
		Seq: int(f.requests.Add(1)), Time: time.Now(),
		Operation: t.operation, Method: r.Method, Bucket: t.bucket, Key: t.key,
		Header: r.Header, Query: t.query, Host: r.Host, ContentLength: r.ContentLength, Conn: ConnOf(r),
	})
	upload := &faultyReader{request: r, flow: flow{ctx: r.Context(), fault: fault.Upload}}
	if fault.Upload != (BodyFault{}) {
		r = withBody(r, upload)
	}
	if fault.Delay > 0 && r.ContentLength > 0 && r.ContentLength <= maxReadAhead {
		r = withBufferedBody(r)
	}
	if !sleep(r.Context(), fault.Delay) {
		panic(http.ErrAbortHandler)
	}
	if fault.LateCommit > 0 {
		ctx, cancel := outliveClient(r)
		defer cancel()
		r = withBufferedBody(r).WithContext(ctx)
		if !sleep(ctx, fault.LateCommit) {
			panic(http.ErrAbortHandler)
		}
	}

	reply := &faultyWriter{ResponseWriter: w, sent: &f.bytesSent, flow: flow{ctx: r.Context(), fault: fault.Reply}}
	switch {
	case fault.Drop:
		hangUp(r)
	case fault.Error != nil:
		writeS3Error(reply, r, fault.Error)
	case fault.DropReply:
		f.next.ServeHTTP(httptest.NewRecorder(), r)
		hangUp(r)
	default:
		f.next.ServeHTTP(reply, r)
	}
	if upload.broken.Load() || reply.broken.Load() {
		panic(http.ErrAbortHandler)
	}
}

func withBufferedBody(r *http.Request) *http.Request {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	return withBody(r, bytes.NewReader(body))
}

func hangUp(r *http.Request) {
	closeConn(r)
	panic(http.ErrAbortHandler)
}

// S3Log records the requests that a plan sees. The zero value is ready to use.
type S3Log struct {
	mu       sync.Mutex
	requests []S3Request
}

// Wrap returns a plan that records each request and then asks plan, which may
// be nil.
func (l *S3Log) Wrap(plan func(S3Request) S3Fault) func(S3Request) S3Fault {
	plan = orHealthy(plan)
	return func(r S3Request) S3Fault {
		l.mu.Lock()
		l.requests = append(l.requests, r)
		l.mu.Unlock()
		return plan(r)
	}
}

// Requests returns the requests so far, ordered by Seq.
func (l *S3Log) Requests() []S3Request {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.SortedFunc(slices.Values(l.requests), func(a, b S3Request) int { return a.Seq - b.Seq })
}
