package fleet

import (
	"context"
	_ "embed"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"

	"github.com/evenkeel-go/evenkeel/internal/fleetlimit"
	"github.com/evenkeel-go/evenkeel/internal/settings"
	"github.com/evenkeel-go/evenkeel/internal/sim"
)

//go:embed testdata/first_release.lua
var firstScript string

// veteran returns a process that runs the first release's script, and tells it of
// throttles in that release's words.
func (w *world) veteran() *process {
	type receipt struct {
		Born   string  `json:"born"`
		Cuts   float64 `json:"cuts"`
		At     float64 `json:"at"`
		Before float64 `json:"before"`
		Tokens float64 `json:"tokens"`
	}
	type claim struct {
		fleetlimit.Claim
		Throttles int      `json:"throttles"`
		Refused   float64  `json:"refused"`
		Throttled *receipt `json:"throttled,omitempty"`
	}
	script, born := redis.NewScript(firstScript), ""
	exchange := func(ctx context.Context, r *fleetlimit.Request) (*fleetlimit.Reply, error) {
		c := claim{Claim: r.Buckets[0]}
		for line := range strings.Lines(c.Refusals) {
			c.Throttled = &receipt{Born: born}
			assert.NoError(w.t, json.Unmarshal([]byte(line), c.Throttled))
			c.Throttles, c.Refused = c.Throttles+1, c.Refused+c.Throttled.Tokens
		}
		request := map[string]any{"buckets": []claim{c}}
		if r.Wants != nil {
			request["wants"] = r.Wants
		}
		argument, err := json.Marshal(request)
		assert.NoError(w.t, err)
		text, err := script.Run(ctx, w.client, []string{readsKey}, argument).Text()
		if !assert.NoError(w.t, err) {
			return nil, err
		}
		var reply fleetlimit.Reply
		err = json.Unmarshal([]byte(text), &reply)
		born = reply.Buckets[0].Born
		return &reply, err
	}
	return w.process(settings.Common{Fleet: fleetlimit.NewStore(exchange, defaultTimeout)})
}

func TestTwoReleasesShareABucket(t *testing.T) {
	if testing.Short() {
		t.Skip("a large simulation")
	}
	tests := []struct {
		name            string
		rate, throttled float64
		calls           int
	}{
		{"the whole quota", 20, 0, 75},
		{"others use two thirds", 20. / 3, 0.25, 75}, // 3 to 13%: the two releases' cuts interleave
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			simulate(t, func(t *testing.T, w *world) {
				w.server = sim.NewBucket(reads.Burst, tt.rate)
				fleet := []*process{w.veteran(), w.member(), w.veteran(), w.member()}
				w.work(fleet, 8, 1, each(tt.calls))
				slowdown := w.elapsed().Seconds() / w.server.MinTime(4*tt.calls).Seconds()
				t.Logf("%.1f%% throttled, %.3f times the limit", 100*w.throttledShare(), slowdown)
				assert.LessOrEqual(t, w.throttledShare(), tt.throttled)
				assert.Less(t, slowdown, 1.05)
				assert.Equal(t, []string{readsKey}, w.redis.Keys())
				for _, p := range fleet {
					assert.Empty(t, p.Report().Notes)
				}
			})
		})
	}
}

func TestEachReleaseKeepsToTheOthersCutAndOutgrowsIt(t *testing.T) {
	for _, veteranCuts := range []bool{true, false} {
		simulate(t, func(t *testing.T, w *world) {
			cutter, follower := w.member(), w.veteran()
			if veteranCuts {
				cutter, follower = follower, cutter
			}
			w.refuse(4, cutter)
			admitted, stop := follower.busy(50)
			defer stop()
			assert.Less(t, rateOver(time.Second, admitted), reads.Rate, "without the cut, the burst would leave")
			time.Sleep(12 * time.Second)
			assert.InDelta(t, 20, rateOver(2*time.Second, admitted), 1)
		})
	}
}
