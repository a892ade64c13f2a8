//go:build integration

package integration

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel"
	"github.com/evenkeel-go/evenkeel/internal/sim"
)

// awkwardKey breaks the signature of any copy of a request that escapes it anew.
const awkwardKey = "a folder/ü+%2F?&=.bin"

const faultAt = 100_000

var (
	hang        = sim.S3Fault{Delay: sim.Forever}
	replyBreaks = sim.S3Fault{Reply: sim.BodyFault{At: faultAt, Break: true}}
	replyStalls = sim.S3Fault{Reply: sim.BodyFault{At: faultAt, Stall: sim.Forever}}

	// This stall ends some seconds after the cut is due. The proxy cannot see the
	// client leave, and LocalStack locks a key for as long as an upload is open.
	uploadStalls = sim.S3Fault{Upload: sim.BodyFault{At: faultAt, Stall: 8 * time.Second, Break: true}}
)

// keeledS3 is a client with Evenkeel, which reaches a backend through faults.
type keeledS3 struct {
	*s3.Client
	keel  *evenkeel.Keel
	front proxy
	log   *sim.S3Log
}

func newKeeledS3(t *testing.T, b backend, plan func(sim.S3Request) sim.S3Fault, optFns ...func(*evenkeel.Options)) keeledS3 {
	t.Helper()
	front, log := b.behindFaults(t, plan)
	keel, err := evenkeel.Install(&front.config, optFns...)
	require.NoError(t, err)
	return keeledS3{newS3(front.config), keel, front, log}
}

// firstOf plans a fault for the first request of an operation.
func firstOf(operation string, fault sim.S3Fault) func(sim.S3Request) sim.S3Fault {
	var struck atomic.Bool
	return func(r sim.S3Request) sim.S3Fault {
		if r.Operation == operation && !struck.Swap(true) {
			return fault
		}
		return sim.S3Fault{}
	}
}

func (c keeledS3) requestsOf(operation string) []sim.S3Request {
	return slices.DeleteFunc(c.log.Requests(), func(r sim.S3Request) bool { return r.Operation != operation })
}

// requireFreshSecond returns an operation's second request, which must have come
// on an unused connection to another address than its first.
func (c keeledS3) requireFreshSecond(t *testing.T, operation string) sim.S3Request {
	t.Helper()
	requests := c.requestsOf(operation)
	require.GreaterOrEqual(t, len(requests), 2, "requests of %s", operation)
	first, second := requests[0], requests[1]
	assert.Equal(t, 1, second.Conn.Request, "requests on the second one's connection")
	if len(c.front.server.Addresses()) > 1 {
		assert.NotEqual(t, first.Conn.Addr, second.Conn.Addr)
	}
	assert.Empty(t, c.keel.Report().Notes)
	return second
}

func TestS3HedgesAReadThatHangs(t *testing.T) {
	data := payload(1, 100_000)
	reads := map[string]func(t *testing.T, client *s3.Client, bucket string){
		"GetObject": func(t *testing.T, client *s3.Client, bucket string) {
			requireObject(t, client, bucket, awkwardKey, data)
		},
		"HeadObject": func(t *testing.T, client *s3.Client, bucket string) {
			out, err := client.HeadObject(t.Context(), &s3.HeadObjectInput{Bucket: &bucket, Key: aws.String(awkwardKey)})
			require.NoError(t, err)
			assert.EqualValues(t, len(data), aws.ToInt64(out.ContentLength))
		},
		"ListObjectsV2": func(t *testing.T, client *s3.Client, bucket string) {
			out, err := client.ListObjectsV2(t.Context(), &s3.ListObjectsV2Input{Bucket: &bucket, Prefix: aws.String("a folder/")})
			require.NoError(t, err)
			require.Len(t, out.Contents, 1)
			assert.Equal(t, awkwardKey, aws.ToString(out.Contents[0].Key))
		},
	}
	for operation, read := range reads {
		t.Run(operation, func(t *testing.T) {
			t.Parallel()
			onEachS3(t, func(t *testing.T, b backend, bucket string) {
				putObject(t, newS3(b.direct()), bucket, awkwardKey, data)
				c := newKeeledS3(t, b, firstOf(operation, hang))

				read(t, c.Client, bucket)

				c.requireFreshSecond(t, operation)
				assert.EqualValues(t, 1, c.keel.Report().S3.HedgesWon)
			})
		})
	}
}

func TestS3HedgesAWriteThatHangs(t *testing.T) {
	t.Parallel()
	onEachS3(t, func(t *testing.T, b backend, bucket string) {
		data := payload(1, 100_000)
		c := newKeeledS3(t, b, firstOf("PutObject", hang), func(o *evenkeel.Options) { o.S3.HedgeWrites = true })

		putObject(t, c.Client, bucket, awkwardKey, data)

		requireObject(t, newS3(b.direct()), bucket, awkwardKey, data)
		hedge := c.requireFreshSecond(t, "PutObject")
		assert.NotEmpty(t, hedge.Header.Get("X-Amz-Trailer"), "the server should have had a checksum to verify")
		assert.EqualValues(t, 1, c.keel.Report().S3.HedgesWon)
	})
}

func TestS3CutsAndResendsAStalledUpload(t *testing.T) {
	t.Parallel()
	onEachS3(t, func(t *testing.T, b backend, bucket string) {
		// More than the sockets' buffers hold, and within MinIO's 16 MiB for one chunk.
		data := payload(1, 15<<20)
		c := newKeeledS3(t, b, firstOf("PutObject", uploadStalls))

		putObject(t, c.Client, bucket, awkwardKey, data)

		requireObject(t, newS3(b.direct()), bucket, awkwardKey, data)
		c.requireFreshSecond(t, "PutObject")
		assert.EqualValues(t, 1, c.keel.Report().S3.UploadsCut)
	})
}

func TestS3PresignedURLsStillWork(t *testing.T) {
	onEachS3(t, func(t *testing.T, b backend, bucket string) {
		data, c := payload(1, 1000), newKeeledS3(t, b, nil)
		presigner := s3.NewPresignClient(c.Client)
		put, err := presigner.PresignPutObject(t.Context(), &s3.PutObjectInput{Bucket: &bucket, Key: aws.String(awkwardKey)})
		require.NoError(t, err)
		get, err := presigner.PresignGetObject(t.Context(), &s3.GetObjectInput{Bucket: &bucket, Key: aws.String(awkwardKey)})
		require.NoError(t, err)
		require.Empty(t, c.log.Requests(), "presigning sends nothing")
		require.Nil(t, c.keel.Report().S3, "presigning is not a call")

		send := func(method, url string, body []byte) []byte {
			request, err := http.NewRequestWithContext(t.Context(), method, url, bytes.NewReader(body))
			require.NoError(t, err)
			response, err := c.front.server.HTTPClient().Do(request)
			require.NoError(t, err)
			defer response.Body.Close()
			reply, err := io.ReadAll(response.Body)
			require.NoError(t, err)
			require.Equal(t, http.StatusOK, response.StatusCode, "%s", reply)
			return reply
		}
		send(put.Method, put.URL, data)
		assert.Equal(t, data, send(get.Method, get.URL, nil))
	})
}

func TestS3SlowsOnlyThePrefixThatSaysSlowDown(t *testing.T) {
	t.Parallel()
	onEachS3(t, func(t *testing.T, b backend, bucket string) {
		const writers, writesEach = 16, 4
		var refused atomic.Int64
		quota := sim.NewBucket(4, 20)
		c := newKeeledS3(t, b, func(r sim.S3Request) sim.S3Fault {
			if r.Key == "cold/key" || quota.Take(1) {
				return sim.S3Fault{}
			}
			refused.Add(1)
			return sim.S3Fault{Error: sim.SlowDown}
		})
		key := func(writer, n int) string { return fmt.Sprintf("hot/%d-%d", writer, n) }

		var running sync.WaitGroup
		for writer := range writers {
			running.Go(func() {
				for n := range writesEach {
					key := key(writer, n)
					_, err := c.PutObject(t.Context(), &s3.PutObjectInput{Bucket: &bucket, Key: &key, Body: bytes.NewReader([]byte(key))})
					assert.NoError(t, err)
				}
			})
		}
		running.Wait()

		for writer := range writers {
			for n := range writesEach {
				requireObject(t, newS3(b.direct()), bucket, key(writer, n), []byte(key(writer, n)))
			}
		}
		held := c.keel.Report().Bottleneck
		require.NotNil(t, held)
		assert.Contains(t, held.Name, "hot/")
		assert.Equal(t, refused.Load(), held.Throttles)
		assert.Positive(t, held.Waited)

		putObject(t, c.Client, bucket, "cold/key", nil)
		assert.Equal(t, held.Calls, c.keel.Report().Bottleneck.Calls, "another prefix should not pay the hot one's bucket")
	})
}

func TestS3KMSRoundTripSurvivesAThrottleAndABreak(t *testing.T) {
	b := localStack(t)
	bucket, keyARN, data := newBucket(t, b), newKMSKey(t, b.direct()), payload(1, 1<<20)
	throttle := firstOf("PutObject", sim.S3Fault{Error: sim.KMSSlowDown})
	breakOff := firstOf("GetObject", replyBreaks)
	c := newKeeledS3(t, b, func(r sim.S3Request) sim.S3Fault {
		if r.Method == http.MethodPut {
			return throttle(r)
		}
		return breakOff(r)
	})

	_, err := c.PutObject(t.Context(), &s3.PutObjectInput{
		Bucket: &bucket, Key: aws.String("key"), Body: bytes.NewReader(data),
		ServerSideEncryption: types.ServerSideEncryptionAwsKms, SSEKMSKeyId: &keyARN,
	})
	require.NoError(t, err)
	requireObject(t, c.Client, bucket, "key", data)

	stored, err := newS3(b.direct()).HeadObject(t.Context(), &s3.HeadObjectInput{Bucket: &bucket, Key: aws.String("key")})
	require.NoError(t, err)
	assert.Equal(t, keyARN, aws.ToString(stored.SSEKMSKeyId))
	report := c.keel.Report()
	assert.EqualValues(t, 1, report.S3.Resumes)
	require.NotNil(t, report.Bottleneck)
	assert.EqualValues(t, 1, report.Bottleneck.Throttles)
	assert.Contains(t, report.Bottleneck.Advice, "Bucket Key")
}
