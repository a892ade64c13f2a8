package s3client_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel/adaptive"
	"github.com/evenkeel-go/evenkeel/hedging"
	"github.com/evenkeel-go/evenkeel/internal/sim"
	"github.com/evenkeel-go/evenkeel/s3client"
)

func TestHedgedWriteIsSentAgainAtTwoAndSixSeconds(t *testing.T) {
	data := randomBytes(100 * kib)
	for name, body := range map[string]func() (io.Reader, []byte){
		"seekable": func() (io.Reader, []byte) { return bytes.NewReader(data), data },
		"pipe":     func() (io.Reader, []byte) { return pipe{bytes.NewReader(data)}, data },
		"empty":    func() (io.Reader, []byte) { return nil, nil },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRigOn(t, sim.ServerOptions{Addresses: 4, FixedOrder: true}, hedgeWrites, withPolicy(hedging.Documented))
				requests := r.script(hang, hang)
				reader, want := body()
				require.NoError(t, r.put(t.Context(), "k", reader, func(in *s3.PutObjectInput) {
					if name == "pipe" {
						withLength(len(want))(in)
					}
				}))
				r.requireStored(t, "k", want)
				assert.Equal(t, []time.Duration{0, 2 * time.Second, 6 * time.Second}, offsets(requests()))
				assertFreshAndElsewhere(t, r.server, requests())
			})
		})
	}
}

func TestWritesThatAreNeverHedged(t *testing.T) {
	b, key := aws.String(bucket), aws.String("k")
	putWith := func(size int, edit func(*s3.PutObjectInput)) func(context.Context, *rig) {
		return func(ctx context.Context, r *rig) { _ = r.put(ctx, "k", bytes.NewReader(randomBytes(size)), edit) }
	}
	plain := putWith(kib, withLength(kib))
	for name, tt := range map[string]struct {
		options func(*s3client.Options)
		call    func(context.Context, *rig)
	}{
		"by default":         {func(*s3client.Options) {}, plain},
		"over the cap":       {func(o *s3client.Options) { o.HedgeWrites, o.MaxReplayBytes = true, 500 }, plain},
		"over the total cap": {func(o *s3client.Options) { o.HedgeWrites, o.MaxTotalReplayBytes = true, 500 }, plain},
		"If-None-Match":      {hedgeWrites, putWith(1, func(in *s3.PutObjectInput) { in.IfNoneMatch = aws.String("*") })},
		"If-Match":           {hedgeWrites, putWith(1, func(in *s3.PutObjectInput) { in.IfMatch = aws.String("x") })},
		"append":             {hedgeWrites, putWith(1, func(in *s3.PutObjectInput) { in.WriteOffsetBytes = aws.Int64(0) })},
		"UploadPart": {hedgeWrites, func(ctx context.Context, r *rig) {
			_, _ = r.UploadPart(ctx, &s3.UploadPartInput{Bucket: b, Key: key, UploadId: key, PartNumber: aws.Int32(1), Body: strings.NewReader("v")})
		}},
		"DeleteObject": {hedgeWrites, func(ctx context.Context, r *rig) {
			_, _ = r.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: b, Key: key})
		}},
		"CopyObject": {hedgeWrites, func(ctx context.Context, r *rig) {
			_, _ = r.CopyObject(ctx, &s3.CopyObjectInput{Bucket: b, Key: key, CopySource: aws.String("data/a")})
		}},
		"CompleteMultipartUpload": {hedgeWrites, func(ctx context.Context, r *rig) {
			_, _ = r.CompleteMultipartUpload(ctx, &s3.CompleteMultipartUploadInput{Bucket: b, Key: key, UploadId: key})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, tt.options)
				r.script(sim.S3Fault{Delay: 20 * time.Second})
				tt.call(t.Context(), r)
				assert.Equal(t, 1, r.faults.Requests())
			})
		})
	}
}

func TestReplayMemoryIsGivenBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, hedgeWrites, func(o *s3client.Options) { o.MaxTotalReplayBytes = 3 * kib })
		for i := range 4 {
			requests := r.script(hang)
			require.NoError(t, r.put(t.Context(), fmt.Sprint(i), bytes.NewReader(randomBytes(2*kib))))
			assert.Len(t, requests(), 2)
		}
	})
}

func TestLateLoserCannotUndoALaterWrite(t *testing.T) {
	b, key := aws.String(bucket), aws.String("k")
	for name, tt := range map[string]struct {
		later func(context.Context, *rig) error
		want  string
	}{
		"put": {func(ctx context.Context, r *rig) error { return r.put(ctx, "k", strings.NewReader("new")) }, "new"},
		"delete": {later: func(ctx context.Context, r *rig) error {
			_, err := r.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: b, Key: key})
			return err
		}},
		"bulk delete": {later: func(ctx context.Context, r *rig) error {
			objects := []types.ObjectIdentifier{{Key: aws.String("other")}, {Key: key}}
			_, err := r.DeleteObjects(ctx, &s3.DeleteObjectsInput{Bucket: b, Delete: &types.Delete{Objects: objects}})
			return err
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, hedgeWrites)
				r.script(sim.S3Fault{LateCommit: 10 * time.Second})
				ctx, cancel := context.WithCancel(t.Context())
				start := time.Now()
				require.NoError(t, r.put(ctx, "k", strings.NewReader("old")))
				cancel() // must not end the watch
				require.NoError(t, r.put(t.Context(), "unrelated", strings.NewReader("v")))
				assert.Equal(t, 2*time.Second, time.Since(start))

				require.NoError(t, tt.later(t.Context(), r))
				assert.Equal(t, 10*time.Second, time.Since(start))
				time.Sleep(time.Minute)
				r.requireStored(t, "k", []byte(tt.want))
			})
		})
	}
}

func TestLoserThatNeverAnswersBlocksItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, hedgeWrites)
		write := func(ctx context.Context) error { return r.put(ctx, "k", strings.NewReader("v")) }
		r.script(hang)
		require.NoError(t, write(t.Context()))
		start := time.Now()

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.ErrorAs(t, write(ctx), new(*adaptive.WaitError))
		var unsettled *s3client.UnsettledWriteError
		require.ErrorAs(t, write(t.Context()), &unsettled)
		assert.Equal(t, "k", unsettled.Key)
		assert.Equal(t, 30*time.Second, time.Since(start))
		assert.Equal(t, 2, r.faults.Requests())

		time.Sleep(15 * time.Minute)
		assert.NoError(t, write(t.Context()))
	})
}

func TestLoserThatIsNotFullySentIsCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, hedgeWrites)
		r.script(sim.S3Fault{Upload: sim.BodyFault{At: kib, Stall: 10 * time.Second}})
		start := time.Now()
		require.NoError(t, r.put(t.Context(), "k", bytes.NewReader(randomBytes(mib))))
		require.NoError(t, r.put(t.Context(), "k", strings.NewReader("new")))
		assert.Less(t, time.Since(start), 8*time.Second)
		time.Sleep(time.Minute)
		r.requireStored(t, "k", []byte("new"))
	})
}
