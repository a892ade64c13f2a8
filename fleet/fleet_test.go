package fleet

import (
	"encoding/json"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel"
	"github.com/evenkeel-go/evenkeel/adaptive"
	"github.com/evenkeel-go/evenkeel/internal/fleetlimit"
	"github.com/evenkeel-go/evenkeel/internal/settings"
	"github.com/evenkeel-go/evenkeel/internal/sim"
)

func TestNewNamesWhatIsWrong(t *testing.T) {
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0"})
	defer func() { assert.NoError(t, client.Close()) }()
	tests := []struct {
		client  redis.UniversalClient
		options Options
		want    string
	}{
		{nil, Options{}, "the client is nil"},
		{(*redis.Client)(nil), Options{}, "the client is nil"},
		{(*redis.ClusterClient)(nil), Options{}, "the client is nil"},
		{client, Options{Prefix: "a{b}"}, "option Prefix"},
		{client, Options{Prefix: strings.Repeat("x", 257)}, "at most 256"},
		{client, Options{Timeout: -1}, "option Timeout"},
	}
	for _, tt := range tests {
		store, err := New(tt.client, func(o *Options) { *o = tt.options })
		require.ErrorContains(t, err, tt.want)
		assert.Nil(t, store)
	}
}

func TestInstallTakesANilStoreAndRefusesAnEmptyOne(t *testing.T) {
	_, err := evenkeel.Install(new(aws.Config), func(o *evenkeel.Options) { o.Fleet = (*Store)(nil) })
	require.NoError(t, err)
	_, err = evenkeel.Install(new(aws.Config), func(o *evenkeel.Options) { o.Fleet = new(Store) })
	require.ErrorContains(t, err, "option Fleet")
}

func TestTheRootPackageDoesNotImportRedis(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "..").Output()
	require.NoError(t, err)
	require.Contains(t, string(out), "internal/fleetlimit")
	assert.NotContains(t, string(out), "go-redis")
}

// Processes of different releases meet in these keys. If this test has to
// change, so does formatVersion.
func TestTheFormatOfKeysAndValues(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		cfg := sim.HandlerConfig(sim.NewTasks())
		_, err := evenkeel.Install(&cfg, func(o *evenkeel.Options) { o.Fleet, o.AccountID = w.store, "123456789012" })
		require.NoError(t, err)
		_, err = ecs.NewFromConfig(cfg).RunTask(t.Context(), &ecs.RunTaskInput{TaskDefinition: aws.String("work"), LaunchType: types.LaunchTypeFargate})
		require.NoError(t, err)

		require.Equal(t, []string{
			"evenkeel:v1:{ECS:123456789012:us-east-1}:cluster+resource+modify",
			"evenkeel:v1:{ECS:123456789012:us-east-1}:fargate+on+demand+launch",
			"evenkeel:v1:{ECS:123456789012:us-east-1}:fargate+runtask",
		}, w.redis.Keys())
		assert.EqualValues(t, 2, w.commands.Load(), "one exchange, and its repeat after NOSCRIPT")

		value, err := w.redis.Get(w.redis.Keys()[0])
		require.NoError(t, err)
		var fields map[string]json.RawMessage
		require.NoError(t, json.Unmarshal([]byte(value), &fields))
		assert.Equal(t, strings.Fields(`age born capacity clock cuts estimate filled issued mark_at mark_sent mark_tokens
			meter noise pace paced plateau pooled_seconds pooled_tokens probe rate refused refusing sent spell stated_at
			stepped throttled_at walked`), slices.Sorted(maps.Keys(fields)))

		time.Sleep(59 * time.Second)
		assert.Len(t, w.redis.Keys(), 3)
		time.Sleep(3 * time.Second)
		assert.Empty(t, w.redis.Keys())
	})
}

func TestKeysKeepTextAsText(t *testing.T) {
	key := server{prefix: "jobs:nightly"}.key(fleetlimit.ID{Service: "API Gateway", Account: "a:b}", Name: "GET /{id}\r\n\xff"})
	assert.Equal(t, "jobs:nightly:v1:{API+Gateway:a%3Ab%7D:}:GET+%2F%7Bid%7D%0D%0A%FF", key)
}

func TestAKeyOutlastsItsBucketsRefill(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		slow := adaptive.Limit{Burst: 1, Rate: 1. / 600}
		require.NoError(t, take(t.Context(), w.member().bucket("slow", slow), 1))
		time.Sleep(5 * time.Minute)
		require.NoError(t, take(t.Context(), w.member().bucket("slow", slow), 1))
		assert.InDelta(t, 600, w.elapsed().Seconds(), 1)
	})
}

func TestOnlyKnownLimitsUnderOnePrefixAreShared(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		require.NoError(t, take(t.Context(), w.member().bucket("unknown", adaptive.Limit{}), 1))
		assert.Zero(t, w.commands.Load())

		other, err := New(w.client, func(o *Options) { o.Prefix = "other" })
		require.NoError(t, err)
		require.NoError(t, take(t.Context(), w.member().reads, 98))
		require.NoError(t, take(t.Context(), w.process(settings.Common{Fleet: other}).reads, 98))
		assert.Less(t, w.elapsed(), 100*time.Millisecond)
	})
}
