// Package quota is the one format in which a service's limits are stated, by
// AWS or by a user.
package quota

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/evenkeel-go/evenkeel/adaptive"
)

// MaxPerOperation is how many token buckets one attempt may pay.
const MaxPerOperation = 4

// Quota describes a kind of token bucket. Each account and region has its own.
type Quota struct {
	// Name is unique within a service. It is part of a fleet's keys, so it never changes.
	Name string

	// Label stands for Name in metrics and logs, if Name can take many values.
	Label string

	// Limit applies wherever Regional has no other. The zero Limit means that none is known.
	Limit    adaptive.Limit
	Regional []RegionalLimit

	// Override is the user's limit for every region. A zero field keeps AWS's figure.
	Override adaptive.Limit

	// Operations pay this quota, or every operation does if Everything is set.
	Operations []string
	Everything bool

	// These go into the report. Documented stands for the limit's rate there,
	// where AWS publishes a rate that is no ceiling.
	Documented                                float64
	QuotaService, RateCode, BurstCode, Advice string

	// Note tells readers of the table what is assumed.
	Note string
}

// RegionalLimit is a quota's limit in some regions.
type RegionalLimit struct {
	Regions []string
	Limit   adaptive.Limit
}

// In returns the limit in force in a region, and the rate that AWS documents there.
func (q *Quota) In(region string) (limit adaptive.Limit, documented float64) {
	limit = q.Limit
	for _, r := range q.Regional {
		if slices.Contains(r.Regions, region) {
			limit = r.Limit
		}
	}
	return adaptive.Limit{Burst: cmp.Or(q.Override.Burst, limit.Burst), Rate: cmp.Or(q.Override.Rate, limit.Rate)},
		cmp.Or(q.Documented, limit.Rate)
}

// Table holds the quotas of one service. It does not change once it is indexed.
type Table struct {
	// Service is the ServiceID constant of the service's package.
	Service string
	Sources []string
	Quotas  []*Quota

	// UnlistedSuffix follows the name of an operation that no quota covers, to
	// name the token bucket that it gets for itself.
	UnlistedSuffix string

	byOperation map[string][]*Quota
	everything  []*Quota
}

// Index makes the table ready for use.
func (t *Table) Index() error {
	breadth := func(q *Quota) int { return cmp.Or(len(q.Operations), math.MaxInt) }
	t.byOperation, t.everything = map[string][]*Quota{}, nil
	for _, q := range slices.SortedStableFunc(slices.Values(t.Quotas), func(a, b *Quota) int { return cmp.Compare(breadth(a), breadth(b)) }) {
		if q.Everything {
			t.everything = append(t.everything, q)
		}
		for _, operation := range q.Operations {
			if !slices.Contains(t.byOperation[operation], q) {
				t.byOperation[operation] = append(t.byOperation[operation], q)
			}
		}
	}
	most := len(t.everything)
	for operation, own := range t.byOperation {
		t.byOperation[operation] = append(own, t.everything...)
		most = max(most, len(t.byOperation[operation]))
	}
	if most > MaxPerOperation {
		return fmt.Errorf("%d of them cover one operation, want at most %d", most, MaxPerOperation)
	}
	return nil
}

// Of returns the quotas that an operation pays, narrowest first. There is at least one.
func (t *Table) Of(operation string) []*Quota {
	if quotas := t.byOperation[operation]; quotas != nil {
		return quotas
	}
	if t.everything != nil {
		return t.everything
	}
	return []*Quota{{Name: operation + t.UnlistedSuffix}}
}

// Named returns nil if the table has no such quota.
func (t *Table) Named(name string) *Quota {
	for _, q := range t.Quotas {
		if q.Name == name {
			return q
		}
	}
	return nil
}
