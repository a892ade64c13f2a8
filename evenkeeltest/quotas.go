package evenkeeltest

import (
	"sync"

	"github.com/evenkeel-go/evenkeel/internal/bounded"
	"github.com/evenkeel-go/evenkeel/internal/sim"
)

// mostBuckets bounds the token buckets. One that is forgotten starts full again.
const mostBuckets = 100_000

// A charge is what a request owes to one token bucket.
type charge struct {
	bucketKey
	burst, rate float64
	tokens      int
}

type bucketKey struct{ service, account, region, quota, resource string }

// quotas keeps the server's token buckets. They are the simulator's, and share no
// code with those that pace a job.
type quotas struct {
	share float64 // of each quota, that is left for the job

	mu      sync.Mutex // makes a request's charges all or none
	buckets *bounded.Map[bucketKey, *sim.Bucket]
}

func newQuotas(share float64) *quotas {
	return &quotas{share: share, buckets: bounded.NewMap[bucketKey, *sim.Bucket](mostBuckets)}
}

func (q *quotas) admit(r *request) bool {
	charges := r.charges()
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.payLocked(charges)
}

func (q *quotas) payLocked(charges []charge) bool {
	if len(charges) == 0 {
		return true
	}
	c := charges[0]
	burst := max(1, c.burst*q.share)
	bucket := q.buckets.Get(c.bucketKey, func() *sim.Bucket { return sim.NewBucket(burst, c.rate*q.share) })
	tokens := min(c.tokens, int(burst)) // or else no wait would admit the request
	if !bucket.Take(tokens) {
		return false
	}
	if !q.payLocked(charges[1:]) {
		bucket.Give(tokens)
		return false
	}
	return true
}
