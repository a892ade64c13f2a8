package s3client

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/evenkeel-go/evenkeel/hedging"
	"github.com/evenkeel-go/evenkeel/internal/bounded"
	"github.com/evenkeel-go/evenkeel/internal/throughput"
	"github.com/evenkeel-go/evenkeel/report"
)

const (
	mostEndpoints = 512
	mostClasses   = 2048

	longListingRemembered = time.Minute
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

// endpoint is what all the classes of one host share.
type endpoint struct {
	budget hedging.Budget
	link   throughput.Link
}

// class holds what is learned about requests that should take about as long.
type class struct {
	trigger hedging.Trigger
	peers   throughput.Peers
	*endpoint

	longListing atomic.Pointer[longListing]
}

// longListing is a listing that was as slow for its hedge as for the original. How
// long one takes depends on how much it finds, which its request does not show.
type longListing struct {
	latency time.Duration
	at      time.Time
}

func (c *class) sawLongListing(now time.Time, latency time.Duration) {
	c.longListing.Store(&longListing{latency, now})
}

// delay is the trigger's, but for a while no shorter than a long listing needs.
func (c *class) delay(hedge int) (time.Duration, bool) {
	delay, ok := c.trigger.Delay(hedge)
	if long := c.longListing.Load(); ok && long != nil && c.trigger.Policy == hedging.Learned && time.Since(long.at) < longListingRemembered {
		delay = max(delay, long.latency*3/2)
	}
	return delay, ok
}

type classKey struct {
	endpoint, operation string
	size                int
	page                page // of a listing
	fixedSize           bool
	hedged              bool // its delay applies to requests, and goes into the report
}

// page is what a listing's request shows of the work that it asks for.
type page struct {
	most               int // entries, rounded up to 10, 100 or 1,000
	byFolder, followUp bool
}

func pageOf(query url.Values) page {
	p := page{most: 1000, byFolder: query.Get("delimiter") != ""}
	for name := range query {
		p.followUp = p.followUp || strings.HasSuffix(name, "marker") || name == "continuation-token"
		if asked, err := strconv.Atoi(query.Get(name)); err == nil && strings.HasPrefix(name, "max-") {
			for p.most > 10 && asked <= p.most/10 {
				p.most /= 10
			}
		}
	}
	return p
}

func (a *attempt) classKey() classKey {
	op := &a.call.op
	key := classKey{endpoint: a.signed.URL.Host, operation: op.name, size: sizeClassOf(op.size), fixedSize: op.fixedSize, hedged: a.hedges.wanted}
	if op.kind.uploads() {
		key.size = sizeClassOf(a.bodySize())
	} else if op.lists {
		key.page = pageOf(a.signed.URL.Query())
	}
	return key
}

func (k classKey) sizeName() string {
	if k.page.most == 0 {
		return sizeClasses[k.size].name
	}
	name := fmt.Sprintf("up to %d entries", k.page.most)
	if k.page.byFolder {
		name += ", by folder"
	}
	if k.page.followUp {
		name += ", later pages"
	}
	return name
}

type classes struct {
	policy    hedging.Policy
	endpoints *bounded.Map[string, *endpoint]
	all       *bounded.Map[classKey, *class]
}

func newClasses(policy hedging.Policy) classes {
	return classes{policy, bounded.NewMap[string, *endpoint](mostEndpoints), bounded.NewMap[classKey, *class](mostClasses)}
}

func sizeClassOf(size int64) int {
	return slices.IndexFunc(sizeClasses, func(c sizeClass) bool { return size < c.below || c.below == math.MaxInt64 })
}

func (c *classes) get(key classKey) *class {
	return c.all.Get(key, func() *class {
		return &class{
			trigger:  hedging.Trigger{Policy: c.policy, FixedSize: key.fixedSize},
			endpoint: c.endpoints.Get(key.endpoint, func() *endpoint { return new(endpoint) }),
		}
	})
}

func (c *classes) delays() []report.Delay {
	delays := []report.Delay{}
	all := c.all.Snapshot()
	for _, key := range slices.SortedFunc(maps.Keys(all), func(a, b classKey) int {
		return cmp.Or(cmp.Compare(a.endpoint, b.endpoint), cmp.Compare(a.operation, b.operation), cmp.Compare(a.size, b.size), cmp.Compare(a.sizeName(), b.sizeName()))
	}) {
		if delay, ok := all[key].delay(1); ok && key.hedged {
			delays = append(delays, report.Delay{Endpoint: key.endpoint, Operation: key.operation, Size: key.sizeName(), Delay: delay})
		}
	}
	return delays
}
