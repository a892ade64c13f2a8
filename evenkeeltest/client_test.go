package evenkeeltest_test

import (
	"bytes"
	"context"
	"io"
	"math"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/evenkeel-go/evenkeel"
	"github.com/evenkeel-go/evenkeel/evenkeeltest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type options = evenkeeltest.Options

// wrap returns a client, and a config for it that never retries.
func wrap(t *testing.T, next aws.HTTPClient, with options) (*evenkeeltest.Client, aws.Config) {
	t.Helper()
	client, err := evenkeeltest.Wrap(next, func(o *options) { *o = with })
	require.NoError(t, err)
	cfg := client.Config()
	cfg.RetryMaxAttempts = 1
	return client, cfg
}

func codeOf(t *testing.T, err error) string {
	t.Helper()
	var failure smithy.APIError
	require.ErrorAs(t, err, &failure)
	return failure.ErrorCode()
}

func put(t *testing.T, cfg aws.Config, key string, data []byte) error {
	_, err := s3.NewFromConfig(cfg).PutObject(t.Context(), &s3.PutObjectInput{Bucket: new("data"), Key: &key, Body: bytes.NewReader(data)})
	return err
}

func get(ctx context.Context, client *s3.Client, key string) ([]byte, error) {
	out, err := client.GetObject(ctx, &s3.GetObjectInput{Bucket: new("data"), Key: &key})
	if err != nil {
		return nil, err
	}
	defer out.Body.Close()
	return io.ReadAll(out.Body)
}

var content = bytes.Repeat([]byte("0123456789"), 1000)

// withObject returns a client without faults, whose S3 holds content as "key".
func withObject(t *testing.T) *evenkeeltest.Client {
	healthy, cfg := wrap(t, nil, options{})
	require.NoError(t, put(t, cfg, "key", content))
	return healthy
}

func TestEachFaultOfADownload(t *testing.T) {
	for name, c := range map[string]struct {
		options options
		took    time.Duration
		err     string
		counts  evenkeeltest.Counts
	}{
		"latency":     {options{Latency: time.Second}, time.Second, "", evenkeeltest.Counts{}},
		"throttle":    {options{Throttles: 1}, 0, "SlowDown", evenkeeltest.Counts{Throttles: 1}},
		"SlowDown":    {options{SlowDowns: 1}, 0, "SlowDown", evenkeeltest.Counts{Throttles: 1}},
		"straggler":   {options{Stragglers: 1}, 10 * time.Second, "", evenkeeltest.Counts{Stragglers: 1}},
		"stall":       {options{StalledBodies: 1, Delay: time.Second}, time.Second, "", evenkeeltest.Counts{StalledBodies: 1}},
		"break":       {options{BrokenBodies: 1}, 0, "unexpected EOF", evenkeeltest.Counts{BrokenBodies: 1}},
		"lost answer": {options{LostAnswers: 1}, 0, "connection reset", evenkeeltest.Counts{LostAnswers: 1}},
		"straggler past the deadline": {
			options{Stragglers: 1, Delay: time.Hour}, time.Minute, "deadline exceeded", evenkeeltest.Counts{Stragglers: 1},
		},
		"stall past the deadline": {
			options{StalledBodies: 1, Delay: time.Hour}, time.Minute, "deadline exceeded", evenkeeltest.Counts{StalledBodies: 1},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client, cfg := wrap(t, withObject(t), c.options)
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				start := time.Now()

				got, err := get(ctx, s3.NewFromConfig(cfg), "key")

				assert.Equal(t, c.took, time.Since(start))
				if c.err == "" {
					require.NoError(t, err)
					assert.Equal(t, content, got)
				} else {
					assert.ErrorContains(t, err, c.err)
					assert.True(t, len(got) < len(content) && bytes.HasPrefix(content, got))
				}
				c.counts.Requests = 1
				assert.Equal(t, c.counts, client.Counts())
				assert.Equal(t, c.counts, client.Counts("GetObject"))
				assert.Zero(t, client.Counts("PutObject"))
			})
		})
	}
}

func TestClosingABodyEndsItsStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, cfg := wrap(t, withObject(t), options{StalledBodies: 1})
		out, err := s3.NewFromConfig(cfg).GetObject(t.Context(), &s3.GetObjectInput{Bucket: new("data"), Key: new("key")})
		require.NoError(t, err)
		time.AfterFunc(time.Second, func() { _ = out.Body.Close() })
		_, err = io.ReadAll(out.Body)
		assert.ErrorIs(t, err, context.Canceled)
	})
}

func TestALostAnswerTakesEffectAndAThrottleDoesNot(t *testing.T) {
	healthy, direct := wrap(t, nil, options{})
	_, losing := wrap(t, healthy, options{LostAnswers: 1})
	_, refusing := wrap(t, healthy, options{Throttles: 1})
	assert.ErrorIs(t, put(t, losing, "lost", content), syscall.ECONNRESET)
	assert.Error(t, put(t, refusing, "refused", content))

	_, err := get(t.Context(), s3.NewFromConfig(direct), "lost")
	assert.NoError(t, err)
	_, err = get(t.Context(), s3.NewFromConfig(direct), "refused")
	assert.Equal(t, "NoSuchKey", codeOf(t, err))
}

func TestTheSeedFixesTheFaults(t *testing.T) {
	failures := func(seed uint64) (calls []int) {
		_, cfg := wrap(t, nil, options{Seed: seed, Throttles: 0.3, SlowDowns: 1})
		client := ecs.NewFromConfig(cfg)
		for call := range 100 {
			if _, err := client.ListTasks(t.Context(), &ecs.ListTasksInput{}); err != nil {
				calls = append(calls, call)
			}
		}
		return calls
	}
	assert.InDelta(t, 30, len(failures(1)), 15)
	assert.Equal(t, failures(1), failures(1))
	assert.NotEqual(t, failures(1), failures(2))
}

func TestEvenkeelReadsRightThroughEveryFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, cfg := wrap(t, withObject(t), options{
			Latency: 20 * time.Millisecond, SlowDowns: 0.05, Stragglers: 0.05, StalledBodies: 0.05, BrokenBodies: 0.05, LostAnswers: 0.05,
		})
		cfg.RetryMaxAttempts = 10
		_, err := evenkeel.Install(&cfg)
		require.NoError(t, err)
		objects := s3.NewFromConfig(cfg)
		var group errgroup.Group
		group.SetLimit(8)
		for range 300 {
			group.Go(func() error {
				got, err := get(t.Context(), objects, "key")
				assert.True(t, bytes.Equal(content, got))
				return err
			})
		}
		require.NoError(t, group.Wait())
		n := client.Counts()
		assert.Positive(t, min(n.Throttles, n.Stragglers, n.StalledBodies, n.BrokenBodies, n.LostAnswers), "%+v", n)
	})
}

func TestARequestFromNoSDKClientPassesThrough(t *testing.T) {
	client, _ := wrap(t, agreeable, options{})
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://aws.evenkeel.test/", nil)
	require.NoError(t, err)
	response, err := client.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	assert.Equal(t, http.StatusOK, response.StatusCode)
}

func TestABadOptionIsNamed(t *testing.T) {
	for name, bad := range map[string]options{
		"UsedByOthers": {UsedByOthers: 1}, "Throttles": {Throttles: 5}, "LostAnswers": {LostAnswers: math.NaN()},
		"BrokenBodies": {BrokenBodies: -0.1}, "Delay": {Delay: -1}, "Latency": {Latency: math.MaxInt64},
	} {
		_, err := evenkeeltest.Wrap(nil, func(o *options) { *o = bad })
		assert.ErrorContains(t, err, "evenkeeltest: option "+name)
	}
	_, err := evenkeeltest.Wrap((*http.Client)(nil))
	assert.ErrorContains(t, err, "next is a nil *http.Client")
}

func TestNoDNSOrTestLibraryOrServiceClientIsLinked(t *testing.T) {
	listed, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	require.Contains(t, string(listed), "evenkeel/internal/sim\n")
	assert.Empty(t, regexp.MustCompile(`(?m)^testing$|.*(miekg|testify|aws-sdk-go-v2/service/).*`).FindAllString(string(listed), -1))
}

func TestTheManualShowsTheTestThatRuns(t *testing.T) {
	manual, err := os.ReadFile("../docs/rehearsing-faults.md")
	require.NoError(t, err)
	example, err := os.ReadFile("example_test.go")
	require.NoError(t, err)
	_, test, found := strings.Cut(string(example), "func TestMyJob")
	require.True(t, found)
	assert.Contains(t, string(manual), test)
}
