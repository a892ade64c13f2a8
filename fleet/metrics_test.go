package fleet

import (
	"context"
	"testing"

	"github.com/aws/smithy-go/metrics"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel/internal/engine"
)

// waitMeter adds up the wait metric by token bucket, for one goroutine.
type waitMeter struct {
	metrics.NopMeter
	seconds map[any]float64
}

func (m waitMeter) Meter(string, ...metrics.MeterOption) metrics.Meter { return m }

func (m waitMeter) Float64Histogram(string, ...metrics.InstrumentOption) (metrics.Float64Histogram, error) {
	return m, nil
}

func (m waitMeter) Record(_ context.Context, seconds float64, opts ...metrics.RecordMetricOption) {
	var o metrics.RecordMetricOptions
	for _, opt := range opts {
		opt(&o)
	}
	m.seconds[o.Properties.Get("evenkeel.bucket")] += seconds
}

func TestTheWaitMetricNamesTheSharedBucketThatWasEmpty(t *testing.T) {
	for _, storeIsAway := range []bool{false, true} {
		simulate(t, func(t *testing.T, w *world) {
			p, meter := w.member(), waitMeter{seconds: map[any]float64{}}
			slow := p.emptied()
			w.down.Store(storeIsAway)
			for range 3 {
				call := engine.Call{Metrics: p.NewMetrics(meter)}
				require.NoError(t, call.Wait(t.Context(), engine.Cost{Bucket: p.reads, Tokens: 1}, engine.Cost{Bucket: slow, Tokens: 1}))
			}
			assert.Greater(t, meter.seconds["slow"], 1.0)
			for _, b := range p.Report().Buckets {
				assert.InDelta(t, b.Waited.Seconds(), meter.seconds[b.Name], 1e-6, b.Name)
			}
		})
	}
}
