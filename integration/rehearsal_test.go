//go:build integration

package integration

import (
	"strconv"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel"
	"github.com/evenkeel-go/evenkeel/evenkeeltest"
)

// rehearse returns a config that reaches the backend as a user's test would.
func (b backend) rehearse(t *testing.T, faults evenkeeltest.Options) (aws.Config, *evenkeeltest.Client) {
	t.Helper()
	config := b.direct()
	client, err := evenkeeltest.Wrap(config.HTTPClient, func(o *evenkeeltest.Options) { *o = faults })
	require.NoError(t, err)
	config.HTTPClient = client
	return config, client
}

func TestRehearsedS3FaultsLoseNoByte(t *testing.T) {
	onEachS3(t, func(t *testing.T, b backend, bucket string) {
		config, faults := b.rehearse(t, evenkeeltest.Options{
			Seed: 1, SlowDowns: 0.05, Stragglers: 0.1, StalledBodies: 0.3, BrokenBodies: 0.3, LostAnswers: 0.1, Delay: 50 * time.Millisecond,
		})
		config.RetryMaxAttempts = 10
		_, err := evenkeel.Install(&config)
		require.NoError(t, err)
		client := newS3(config)

		// Go on until each fault has struck.
		for i, n := 0, faults.Counts(); min(n.Throttles, n.Stragglers, n.StalledBodies, n.BrokenBodies, n.LostAnswers) == 0; i, n = i+1, faults.Counts() {
			require.Less(t, i, 200, "%+v", n)
			key, data := "a folder/"+strconv.Itoa(i), payload(byte(i), 100_000)
			putObject(t, client, bucket, key, data)
			requireObject(t, client, bucket, key, data)
			requireObject(t, newS3(b.direct()), bucket, key, data)
		}
	})
}

func TestRehearsedThrottlesNeverReachLocalStack(t *testing.T) {
	b := localStack(t)
	key, direct := newKMSKey(t, b.direct()), kms.NewFromConfig(b.direct())
	config, _ := b.rehearse(t, evenkeeltest.Options{Throttles: 1})
	config.RetryMaxAttempts = 1

	_, err := kms.NewFromConfig(config).DisableKey(t.Context(), &kms.DisableKeyInput{KeyId: &key})
	requireErrorCode(t, err, "ThrottlingException")

	out, err := direct.DescribeKey(t.Context(), &kms.DescribeKeyInput{KeyId: &key})
	require.NoError(t, err)
	assert.True(t, out.KeyMetadata.Enabled)
}
