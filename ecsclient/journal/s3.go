package journal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/cenkalti/backoff/v4"
	"golang.org/x/sync/errgroup"

	"github.com/evenkeel-go/evenkeel/ecsclient"
	"github.com/evenkeel-go/evenkeel/internal/engine"
)

const (
	// Outcomes wait s3Linger for others, since each write has a price.
	s3Linger = 15 * time.Second
	// A call gets callTimeout, and is repeated for s3Patience.
	callTimeout, s3Patience = 30 * time.Second, time.Minute
	// Objects are read in rounds that grow from the first number to the second.
	fewestReads, mostReads = 4, 64
)

// S3 is a journal in numbered objects under a prefix, which must be the job's own. It needs
// s3:GetObject and s3:PutObject there, and s3:ListBucket, without which S3 does not say
// that an object is missing.
//
// Each object is written only if its number is free. A run that begins takes the next, so
// any earlier run that is still alive ends at its next write, with [ecsclient.ErrJournalHeld].
type S3 struct {
	Client         *s3.Client
	Bucket, Prefix string
}

// Open implements [ecsclient.Journal].
func (j S3) Open(ctx context.Context, key, digest string, replay func(*ecsclient.Record) error) (ecsclient.JournalWriter, error) {
	if j.Client == nil || j.Bucket == "" {
		return nil, errors.New("journal.S3 needs a Client and a Bucket")
	}
	w, r := &s3Writer{S3: j}, &reader{want: newHeader(key, digest), replay: replay}
	first, err := encode(r.want)
	if err == nil {
		err = w.readAll(ctx, r)
	}
	if err != nil {
		return nil, fmt.Errorf("s3://%s/%s: %w", j.Bucket, j.Prefix, err)
	}
	return w, w.write(ctx, first)
}

type s3Writer struct {
	S3
	next    int  // the number of the next object
	reached bool // S3 has answered, so its failures may pass
}

func (w *s3Writer) key(number int) *string {
	return new(strings.TrimPrefix(path.Join(w.Prefix, fmt.Sprintf("%08d.jsonl", number)), "/"))
}

func (w *s3Writer) readAll(ctx context.Context, r *reader) error {
	for reads := fewestReads; ; reads = min(2*reads, mostReads) {
		objects := make([][]byte, reads)
		group, ctx := errgroup.WithContext(ctx)
		for i := range objects {
			group.Go(func() error {
				return w.persist(ctx, func(ctx context.Context) (err error) {
					objects[i], err = w.get(ctx, w.next+i)
					return err
				})
			})
		}
		if err := group.Wait(); err != nil {
			return err
		}
		w.reached = true
		for i, text := range objects {
			if text == nil && slices.ContainsFunc(objects[i:], func(later []byte) bool { return later != nil }) {
				return fmt.Errorf("%s is missing: it was deleted, or %w", *w.key(w.next), ecsclient.ErrJournalHeld)
			} else if text == nil {
				return r.end()
			}
			r.lines = 0
			if err := r.read(text); err != nil {
				return fmt.Errorf("%s: %w", *w.key(w.next), err)
			}
			w.next++
		}
	}
}

// get returns nil for an object that does not exist.
func (w *s3Writer) get(ctx context.Context, number int) ([]byte, error) {
	out, err := w.Client.GetObject(ctx, &s3.GetObjectInput{Bucket: &w.Bucket, Key: w.key(number)})
	if _, missing := errors.AsType[*types.NoSuchKey](err); missing {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = out.Body.Close() }()
	return io.ReadAll(out.Body)
}

func (w *s3Writer) write(ctx context.Context, text []byte) error {
	err := w.persist(ctx, func(ctx context.Context) error {
		_, err := w.Client.PutObject(ctx, &s3.PutObjectInput{
			Bucket: &w.Bucket, Key: w.key(w.next), Body: bytes.NewReader(text), IfNoneMatch: new("*"),
		})
		if engine.StatusOf(err) != http.StatusPreconditionFailed {
			return err
		}
		// The object may be this very write's, whose first answer was lost.
		stored, err := w.get(ctx, w.next)
		if err == nil && !bytes.Equal(stored, text) {
			return backoff.Permanent(ecsclient.ErrJournalHeld)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("s3://%s/%s: %w", w.Bucket, *w.key(w.next), err)
	}
	w.next++
	return nil
}

// persist repeats a call until it succeeds, or S3 objects to it.
func (w *s3Writer) persist(ctx context.Context, call func(context.Context) error) error {
	return backoff.Retry(func() error {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		err := call(ctx)
		status := engine.StatusOf(err)
		mayPass := status < http.StatusMultipleChoices || status >= http.StatusInternalServerError ||
			status == http.StatusConflict || status == http.StatusTooManyRequests
		if err != nil && (!mayPass || !w.reached) {
			return backoff.Permanent(err)
		}
		return err
	}, backoff.WithContext(backoff.NewExponentialBackOff(backoff.WithMaxElapsedTime(s3Patience)), ctx))
}

func (w *s3Writer) Append(ctx context.Context, records []ecsclient.Record) error {
	text, err := encode(records...)
	if err != nil {
		return err
	}
	return w.write(ctx, text)
}

func (*s3Writer) Linger() time.Duration { return s3Linger }

func (*s3Writer) Close() error { return nil }
