package s3client

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/evenkeel-go/evenkeel/hedging"
	"github.com/evenkeel-go/evenkeel/internal/bounded"
	"github.com/evenkeel-go/evenkeel/internal/throughput"
	"github.com/evenkeel-go/evenkeel/report"
)

const (
	mostEndpoints = 512
	mostClasses   = 2048
)

type sizeClass struct {
	below int64
	name  string
}

var sizeClasses = []sizeClass{
	{0, "any"},
	{64 << 10, "under 64 KiB"},
	{throughput.SmallBytes, "64 to 512 KiB"},
	{4 << 20, "512 KiB to 4 MiB"},
	{32 << 20, "4 to 32 MiB"},
	{throughput.LargeBytes + 1, "32 MiB to 128 MB"},
	{math.MaxInt64, "over 128 MB"},
}

// class holds what is learned about requests that should take about as long.
type class struct {
	trigger hedging.Trigger
	peers   throughput.Peers
	budget  *hedging.Budget // the endpoint's
}

type classKey struct {
	endpoint, operation string
	size                int
	fixedSize           bool
	hedged              bool // its delay applies to requests, and goes into the report
}

type classes struct {
	policy  hedging.Policy
	budgets *bounded.Map[string, *hedging.Budget]
	all     *bounded.Map[classKey, *class]
}

func newClasses(policy hedging.Policy) classes {
	return classes{policy, bounded.NewMap[string, *hedging.Budget](mostEndpoints), bounded.NewMap[classKey, *class](mostClasses)}
}

func sizeClassOf(size int64) int {
	return slices.IndexFunc(sizeClasses, func(c sizeClass) bool { return size < c.below || c.below == math.MaxInt64 })
}

func (c *classes) get(key classKey) *class {
	return c.all.Get(key, func() *class {
		return &class{
			trigger: hedging.Trigger{Policy: c.policy, FixedSize: key.fixedSize},
			budget:  c.budgets.Get(key.endpoint, func() *hedging.Budget { return new(hedging.Budget) }),
		}
	})
}

func (c *classes) delays() []report.Delay {
	delays := []report.Delay{}
	all := c.all.Snapshot()
	for _, key := range slices.SortedFunc(maps.Keys(all), func(a, b classKey) int {
		return cmp.Or(cmp.Compare(a.endpoint, b.endpoint), cmp.Compare(a.operation, b.operation), cmp.Compare(a.size, b.size))
	}) {
		if delay, ok := all[key].trigger.Delay(1); ok && key.hedged {
			delays = append(delays, report.Delay{Endpoint: key.endpoint, Operation: key.operation, Size: sizeClasses[key.size].name, Delay: delay})
		}
	}
	return delays
}
