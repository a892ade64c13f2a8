//go:build integration

package integration

import (
	"bytes"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel"
)

func TestOverloadedMinIOIsPaced(t *testing.T) {
	const callers, each = 32, 10
	b, data := busyMinIO(t), bytes.Repeat([]byte("v"), 64<<10)
	bucket, config := newBucket(t, b), b.direct()
	keel, err := evenkeel.Install(&config)
	require.NoError(t, err)
	client, start := newS3(config), time.Now()

	var next atomic.Int64
	var wg sync.WaitGroup
	for range callers {
		wg.Go(func() {
			for range each {
				key := strconv.FormatInt(next.Add(1), 10)
				_, err := client.PutObject(t.Context(), &s3.PutObjectInput{Bucket: &bucket, Key: &key, Body: bytes.NewReader(data)})
				assert.NoError(t, err)
			}
		})
	}
	wg.Wait()

	bottleneck := keel.Report().Bottleneck
	require.NotNil(t, bottleneck, "the server should have answered 429")
	t.Logf("%d PUTs took %v and met %d throttles", callers*each, time.Since(start), bottleneck.Throttles)
	assert.Positive(t, bottleneck.Throttles)
	listed, err := client.ListObjectsV2(t.Context(), &s3.ListObjectsV2Input{Bucket: &bucket})
	require.NoError(t, err)
	assert.EqualValues(t, callers*each, aws.ToInt32(listed.KeyCount))
}
