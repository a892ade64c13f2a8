package apigwclient

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"sync"
	"time"
)

const (
	signingName = "execute-api"

	// maxBufferedBody is API Gateway's own limit on a payload.
	maxBufferedBody = 10 << 20
)

// exchange is one request over all its attempts.
type exchange struct {
	transport *Transport
	req       *http.Request // the caller's, which must not change
	region    string

	mayBeBlocked bool // so no wait would cure a 429

	body        io.ReadCloser // of the next attempt; ours to close until it is sent
	getBody     func() (io.ReadCloser, error)
	length      int64
	payloadHash string // set if attempts are signed
}

func (x *exchange) hasBody() bool { return x.req.Body != nil && x.req.Body != http.NoBody }

func (x *exchange) closeBody() {
	if x.body != nil {
		_ = x.body.Close()
		x.body = nil
	}
}

// rewind opens the body for another attempt, and tells whether it could.
func (x *exchange) rewind() bool {
	if !x.hasBody() {
		return true
	}
	if x.getBody == nil {
		return false
	}
	body, err := x.getBody()
	if err != nil {
		return false
	}
	x.body = body
	return true
}

// prepareSigning does before the wait all that can be slow or can fail.
func (x *exchange) prepareSigning() error {
	if x.region == "" {
		return errors.New("the host does not tell its region: set option Region")
	}
	if _, err := url.ParseQuery(x.req.URL.RawQuery); err != nil {
		return fmt.Errorf("the signer would drop part of the query: %w", err)
	}
	if _, err := x.transport.credentials.Retrieve(x.req.Context()); err != nil {
		return err
	}
	hash := sha256.New()
	if x.hasBody() {
		if err := x.copyBody(hash); err != nil {
			return err
		}
	}
	x.payloadHash = hex.EncodeToString(hash.Sum(nil))
	return nil
}

// copyBody uses up the caller's body, and opens another.
func (x *exchange) copyBody(to io.Writer) error {
	limit, kept := int64(math.MaxInt64), new(bytes.Buffer)
	if x.getBody == nil {
		limit, to = maxBufferedBody+1, io.MultiWriter(to, kept)
	}
	if err := x.drainBody(to, limit); err != nil {
		return fmt.Errorf("read the body: %w", err)
	}
	if kept.Len() > maxBufferedBody {
		return errors.New("the body is larger than 10 MiB, and the request has no GetBody")
	}
	if x.getBody == nil {
		x.getBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(kept.Bytes())), nil }
		if x.length <= 0 && len(x.req.TransferEncoding) == 0 {
			x.length = int64(kept.Len())
		}
	}
	body, err := x.getBody()
	if err != nil {
		return fmt.Errorf("open the body again: %w", err)
	}
	x.body = body
	return nil
}

// drainBody closes the body, early if the context ends: that frees a blocked read.
func (x *exchange) drainBody(to io.Writer, limit int64) error {
	ctx, body := x.req.Context(), x.body
	x.body = nil
	closeBody := sync.OnceFunc(func() { _ = body.Close() })
	defer closeBody()
	defer context.AfterFunc(ctx, closeBody)()
	if _, err := io.Copy(to, io.LimitReader(body, limit)); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// send makes one attempt.
func (x *exchange) send() (*http.Response, error) {
	attempt := new(*x.req)
	if x.payloadHash != "" {
		attempt = x.req.Clone(x.req.Context()) // signing changes the header and the URL
	}
	attempt.Body, attempt.GetBody, attempt.ContentLength = x.body, x.getBody, x.length
	if x.payloadHash != "" {
		if err := x.sign(attempt); err != nil {
			return nil, signingError(err)
		}
	}

	x.body = nil // the base transport closes it
	resp, err := x.transport.base.RoundTrip(attempt)
	if err != nil {
		return nil, err
	}
	if resp == nil {
		return nil, fmt.Errorf("apigwclient: the base transport (%T) returned no response and no error", x.transport.base)
	}
	resp.Request = x.req
	return resp, nil
}

func (x *exchange) sign(attempt *http.Request) error {
	credentials, err := x.transport.credentials.Retrieve(attempt.Context())
	if err != nil {
		return err
	}
	attempt.Method = cmp.Or(attempt.Method, http.MethodGet)
	if attempt.Header == nil {
		attempt.Header = http.Header{}
	}
	return x.transport.signer.SignHTTP(attempt.Context(), credentials, attempt, x.payloadHash, signingName, x.region, time.Now())
}

func signingError(err error) error { return fmt.Errorf("apigwclient: sign the request: %w", err) }
