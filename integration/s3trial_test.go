//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel/internal/sim"
)

func TestS3TrialCommandOnMinIO(t *testing.T) {
	command := filepath.Join(t.TempDir(), "s3trial")
	output, err := exec.CommandContext(t.Context(), "go", "build", "-o", command, "../examples/s3trial").CombinedOutput()
	require.NoError(t, err, "%s", output)
	b := minIO(t)
	bucket := newBucket(t, b)
	for i := range 5 {
		putObject(t, newS3(b.direct()), bucket, fmt.Sprint("data/a b+é%", i), payload(1, 1000<<(2*i)))
	}
	account, err := b.credentials.Retrieve(t.Context())
	require.NoError(t, err)

	s3trial := func(stragglers float64, args ...string) []byte {
		random, forward := sim.NewRand(1), b.forwarder()
		proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			assert.Equal(t, http.MethodGet, r.Method)
			if random.Chance(stragglers) {
				select {
				case <-time.After(3 * time.Second):
				case <-r.Context().Done():
					return
				}
			}
			forward.ServeHTTP(w, r)
		}))
		defer proxy.Close()
		run := exec.CommandContext(t.Context(), command, append(args, "s3://"+bucket+"/data")...)
		run.Env = []string{
			"HOME=" + t.TempDir(), "AWS_EC2_METADATA_DISABLED=true", "AWS_REGION=" + sim.DefaultRegion, "AWS_ENDPOINT_URL=" + proxy.URL,
			"AWS_ACCESS_KEY_ID=" + account.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + account.SecretAccessKey,
		}
		output, err := run.Output()
		require.NoError(t, err, "%s", output)
		t.Logf("\n%s", output)
		return output
	}

	assert.Regexp(t, `(?s)^This makes 60 GET requests.*p99\.9.*█.*Too few requests to tell`, string(s3trial(0, "-requests", "30")))

	var sides map[string]map[string]float64
	require.NoError(t, json.Unmarshal(s3trial(0.02, "-requests", "800", "-json"), &sides))
	for _, name := range []string{"stock", "evenkeel"} {
		assert.EqualValues(t, 800, sides[name]["requests"])
		assert.Zero(t, sides[name]["failed"])
		assert.Positive(t, sides[name]["p50_ms"])
	}
	assert.GreaterOrEqual(t, sides["stock"]["p999_ms"], 3000.0)
	assert.Zero(t, sides["stock"]["extra_requests"])
	assert.Positive(t, sides["evenkeel"]["extra_requests"])
}
