package download

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"time"
)

// Span identifies the bytes that a download is reading.
type Span struct {
	ETag, Version string
	First, End    int64 // End is one past the last
	Total         int64
}

// SpanOf returns false for a response that cannot be continued by range.
func SpanOf(response *http.Response) (Span, bool) {
	s := Span{
		ETag: response.Header.Get("Etag"), Version: response.Header.Get("X-Amz-Version-Id"),
		End: response.ContentLength, Total: response.ContentLength,
	}
	if contentRange := response.Header.Get("Content-Range"); contentRange != "" || response.StatusCode != http.StatusOK {
		var last int64
		if _, err := fmt.Sscanf(contentRange, "bytes %d-%d/%d", &s.First, &last, &s.Total); err != nil {
			return s, false
		}
		s.End = last + 1
	}
	lengthAgrees := response.ContentLength < 0 || response.ContentLength == s.Size()
	strong := s.ETag != "" && !strings.HasPrefix(s.ETag, "W/")
	return s, strong && lengthAgrees && 0 <= s.First && s.First < s.End && !response.Uncompressed && response.Header.Get("Accept-Ranges") != "none"
}

// Size is the number of bytes.
func (s Span) Size() int64 { return s.End - s.First }

// Source is one response's part of a download.
type Source struct {
	io.Reader
	Closer  io.Closer
	Release context.CancelFunc // ends the response's context
	Offset  int64              // in the object, of the next byte that it gives
	Addr    netip.Addr
	// Above, if set, is the body that middleware made of this response. It may hold a context or a place until it is closed.
	Above io.Closer
}

// Close may be called during a read, which it ends.
func (s *Source) Close() {
	s.Release()
	_ = s.Closer.Close()
	s.closeAbove()
}

// closeAbove does not wait, since the same middleware may be closing the download, under a lock of its own.
func (s *Source) closeAbove() {
	if above := s.Above; above != nil {
		s.Above = nil
		go func() { _ = above.Close() }()
	}
}

var (
	errNoFirstByte = errors.New("no byte came")
	errOverrun     = errors.New("more bytes came than were asked for")
)

// awaitFirstByte shows that the source moves. If it does not, it is closed.
func (s *Source) awaitFirstByte(patience time.Duration) error {
	timer := time.AfterFunc(patience, s.Close)
	first := make([]byte, 1)
	_, err := io.ReadFull(s.Reader, first)
	switch {
	case !timer.Stop():
		return errNoFirstByte
	case err != nil:
		s.Close()
		return notEOF(err)
	}
	s.Reader = io.MultiReader(bytes.NewReader(first), s.Reader)
	return nil
}

// notEOF keeps a body that ended early from passing for one that is complete.
func notEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
