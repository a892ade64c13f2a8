package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"
	"golang.org/x/sync/errgroup"

	"github.com/evenkeel-go/evenkeel"
	"github.com/evenkeel-go/evenkeel/hedging"
)

const (
	mostBytes     = 64 << 10
	readers       = 16
	readTimeout   = time.Minute
	progressEvery = 200 * time.Millisecond
	// mostFailedInARow ends a trial that would measure nothing, perhaps for hours.
	mostFailedInARow = 4 * readers
)

// side is one of the two clients, and what it has measured.
type side struct {
	client *s3.Client
	keel   *evenkeel.Keel

	mu            sync.Mutex
	latencies     []time.Duration
	reads, failed int
	failedInARow  int
	failure       error // the first
}

// newSide gives each side a pool of its own, of the same size. The stock one is only observed, to count its retries.
func newSide(cfg aws.Config, stock bool) (*side, error) {
	pool, ok := cfg.HTTPClient.(*awshttp.BuildableClient)
	if cfg.HTTPClient == nil {
		pool, ok = awshttp.NewBuildableClient(), true
	}
	if ok {
		cfg.HTTPClient = pool.WithTransportOptions(func(t *http.Transport) { t.MaxIdleConnsPerHost = 2 * readers })
	}
	keel, err := evenkeel.Install(&cfg, func(o *evenkeel.Options) {
		o.Observe, o.Disabled = stock, false
		if o.S3.Hedging == hedging.Off { // by a variable that is meant for the job
			o.S3.Hedging = hedging.Learned
		}
	})
	return &side{keel: keel, client: s3.NewFromConfig(cfg, func(o *s3.Options) {
		o.UsePathStyle, o.DisableLogOutputChecksumValidationSkipped = o.BaseEndpoint != nil, true
	})}, err
}

type trial struct {
	stock, evenkeel *side
	bucket          string
	keys            []*string
}

func newTrial(ctx context.Context, cfg aws.Config, bucket, prefix string) (*trial, error) {
	t := &trial{bucket: bucket}
	var errs [2]error
	t.stock, errs[0] = newSide(cfg, true)
	t.evenkeel, errs[1] = newSide(cfg, false)
	if err := cmp.Or(errs[0], errs[1]); err != nil {
		return nil, err
	}
	listing, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	page, err := t.stock.client.ListObjectsV2(listing, &s3.ListObjectsV2Input{Bucket: &bucket, Prefix: &prefix, EncodingType: types.EncodingTypeUrl})
	if err != nil {
		return nil, explain(err, bucket, "s3:ListBucket")
	}
	for _, object := range page.Contents {
		archived := object.StorageClass == types.ObjectStorageClassGlacier || object.StorageClass == types.ObjectStorageClassDeepArchive
		key := aws.ToString(object.Key)
		if page.EncodingType == types.EncodingTypeUrl { // XML cannot hold every key as it is
			if key, err = url.QueryUnescape(key); err != nil {
				return nil, fmt.Errorf("the listing has the key %q: %w", aws.ToString(object.Key), err)
			}
		}
		if aws.ToInt64(object.Size) > 0 && !archived {
			t.keys = append(t.keys, &key)
		}
	}
	if len(t.keys) == 0 {
		return nil, fmt.Errorf("no objects to read under %q in the bucket %q: there are none, or the first 1,000 are empty or archived", prefix, bucket)
	}
	// Neighbours are often unreadable together, and must not fail in a row.
	rand.Shuffle(len(t.keys), func(i, j int) { t.keys[i], t.keys[j] = t.keys[j], t.keys[i] })
	return t, nil
}

func explain(err error, bucket, permission string) error {
	api, ok := errors.AsType[smithy.APIError](err)
	if !ok {
		return fmt.Errorf("S3 cannot be reached: %w", err)
	}
	switch api.ErrorCode() {
	case "NoSuchBucket":
		return fmt.Errorf("the bucket %q does not exist: %w", bucket, err)
	case "AccessDenied", "AllAccessDisabled", "Forbidden":
		return fmt.Errorf("no permission: these credentials need %s on the bucket %q: %w", permission, bucket, err)
	case "InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken":
		return fmt.Errorf("S3 refuses the credentials: %w", err)
	case "PermanentRedirect", "AuthorizationHeaderMalformed":
		return fmt.Errorf("the bucket %q is in another region: set AWS_REGION: %w", bucket, err)
	}
	return err
}

func (t *trial) read(ctx context.Context, s *side, key *string) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	out, err := s.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &t.bucket, Key: key, Range: new(fmt.Sprint("bytes=0-", mostBytes-1))})
	if err != nil {
		return err
	}
	defer func() { _ = out.Body.Close() }()
	_, err = io.Copy(io.Discard, io.LimitReader(out.Body, mostBytes+1)) // one more, to reach the end
	return err
}

// measure returns an error if the trial should end.
func (t *trial) measure(ctx context.Context, s *side, key *string) error {
	start := time.Now()
	err := t.read(ctx, s, key)
	took := time.Since(start)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reads++; err == nil || took >= readTimeout { // a read that hangs is the worst of the tail
		s.latencies = append(s.latencies, took)
	}
	if err == nil {
		s.failedInARow = 0
		return nil
	}
	s.failed, s.failure = s.failed+1, cmp.Or(s.failure, err)
	if s.failedInARow++; s.failedInARow < mostFailedInARow {
		return nil
	}
	return fmt.Errorf("%d reads failed in a row, the last of them %q: %w", mostFailedInARow, *key, explain(err, t.bucket, "s3:GetObject"))
}

// run has both sides read each key, one right after the other. A coin decides which goes
// first, since the second may find the object warm.
func (t *trial) run(ctx context.Context, requests int, progress func()) (result, error) {
	pairs, running := errgroup.WithContext(ctx)
	pairs.SetLimit(readers)
	for i := 0; i < requests && running.Err() == nil; i++ {
		pairs.Go(func() error {
			for _, turn := range rand.Perm(2) {
				if err := t.measure(running, []*side{t.stock, t.evenkeel}[turn], t.keys[i%len(t.keys)]); err != nil {
					return err
				}
			}
			progress()
			return nil
		})
	}
	switch err := pairs.Wait(); {
	case ctx.Err() != nil:
		return result{}, fmt.Errorf("interrupted: %w", ctx.Err())
	case err != nil:
		return result{}, err
	case t.stock.failed == requests || t.evenkeel.failed == requests:
		return result{}, fmt.Errorf("every read failed: %w", explain(cmp.Or(t.stock.failure, t.evenkeel.failure), t.bucket, "s3:GetObject"))
	}
	return result{t.stock.figures(), t.evenkeel.figures()}, nil
}
