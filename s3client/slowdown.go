package s3client

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/evenkeel-go/evenkeel/adaptive"
	"github.com/evenkeel-go/evenkeel/internal/engine"
	"github.com/evenkeel-go/evenkeel/internal/quota"
	"github.com/evenkeel-go/evenkeel/report"
)

const (
	mostBuckets = 1024

	// When a bucket's reads or writes are limited under mostPrefixes, the cause
	// lies higher up, and they are merged.
	mostPrefixes = 8

	// What S3 promises at the least for each partitioned prefix.
	documentedReads, documentedWrites = 5500, 3500
)

// bucketLimits holds the limits of one S3 bucket.
type bucketLimits struct {
	// whole is paid by every request. Only KMS makes it a limit.
	whole         *engine.Bucket
	reads, writes *lane
}

func (m *Middleware) limitsOf(region, bucket string) *bucketLimits {
	return m.buckets.Get(bucket, func() *bucketLimits {
		kms := quota.Quota{Name: cmp.Or(bucket, "(no bucket)"), Label: "kms"}
		if rate := m.settings.KMSRates[bucket]; rate > 0 {
			// KMS counts each second apart, so there is no burst to speak of.
			kms.Limit = adaptive.Limit{Burst: max(rate/20, 1), Rate: rate}
		}
		whole := m.service.NewBucket("", region, &kms, 0)
		newLane := func(what string, documented float64) *lane {
			return &lane{service: m.service, region: region, whole: whole, quota: quota.Quota{
				Name: kms.Name + " " + what, Label: what, Documented: documented,
				Advice: "S3 adds capacity to a prefix gradually. Spreading keys over more prefixes helps.",
			}}
		}
		return &bucketLimits{whole, newLane("reads", documentedReads), newLane("writes", documentedWrites)}
	})
}

func (b *bucketLimits) rows() []report.Bucket {
	whole := b.whole.Row()
	if whole.Throttles > 0 || whole.CurrentRate > 0 {
		whole.Name += " (SSE-KMS)"
		whole.QuotaService, whole.RateQuotaCode = "kms", "L-6E3AF000"
		whole.Advice = "KMS is the bottleneck. S3 Bucket Keys remove up to 99% of the KMS calls, for objects written after they are turned on."
	}
	return slices.Concat([]report.Bucket{whole}, b.reads.rows(), b.writes.rows())
}

// prefixLimit paces the keys of one folder, or of all the folders beneath it.
type prefixLimit struct {
	*engine.Bucket
	folder  string // empty, or ending in a slash
	beneath bool
}

func (p prefixLimit) covers(folder string) bool {
	return folder == p.folder || p.beneath && strings.HasPrefix(folder, p.folder)
}

// lane holds the limits on a bucket's reads, or on its writes. A client cannot
// see S3's partitions, so it limits the folders where it meets SlowDown.
type lane struct {
	service engine.Service
	region  string
	whole   *engine.Bucket
	quota   quota.Quota // each limit adds its folder to the name
	limited atomic.Bool

	mu       sync.Mutex
	prefixes []prefixLimit
	past     report.Bucket // the sum of the limits that have ended
}

func folderOf(key string) string { return key[:strings.LastIndexByte(key, '/')+1] }

// limitOf returns the limit on a key, or nil.
func (l *lane) limitOf(key string) *engine.Bucket {
	if !l.limited.Load() {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.retireLocked(func(p prefixLimit) bool { return p.Stats().Rate == 0 })
	return l.findLocked(folderOf(key))
}

func (l *lane) findLocked(folder string) *engine.Bucket {
	for _, p := range l.prefixes {
		if p.covers(folder) {
			return p.Bucket
		}
	}
	return nil
}

// slowDown returns the limit on a key that met SlowDown, and makes one if need be.
func (l *lane) slowDown(key string) *engine.Bucket {
	folder := folderOf(key)
	l.mu.Lock()
	defer l.mu.Unlock()
	if bucket := l.findLocked(folder); bucket != nil {
		return bucket
	}

	l.addLocked(prefixLimit{folder: strings.Clone(folder)})
	if len(l.prefixes) >= mostPrefixes {
		parent := l.commonParentLocked()
		l.retireLocked(func(p prefixLimit) bool { return strings.HasPrefix(p.folder, parent) })
		l.addLocked(prefixLimit{folder: parent, beneath: true})
	}
	return l.findLocked(folder)
}

// addLocked starts a limit from the rate of the whole bucket, since nothing
// counts the requests of a folder until it has one.
func (l *lane) addLocked(p prefixLimit) {
	quota, where := l.quota, "in"
	if p.beneath {
		where = "under"
	}
	quota.Name += fmt.Sprintf(" %s %q", where, p.folder)
	p.Bucket = l.service.NewBucket("", l.region, &quota, max(l.whole.Stats().SendRate, 1))
	l.prefixes = append(l.prefixes, p)
	l.limited.Store(true)
}

// commonParentLocked returns the deepest folder that holds half of the limits.
func (l *lane) commonParentLocked() (deepest string) {
	for _, p := range l.prefixes {
		for parent := p.folder; len(parent) > len(deepest); parent = folderOf(parent[:len(parent)-1]) {
			held := 0
			for _, other := range l.prefixes {
				if strings.HasPrefix(other.folder, parent) {
					held++
				}
			}
			if held >= mostPrefixes/2 {
				deepest = parent
				break
			}
		}
	}
	return deepest
}

func (l *lane) retireLocked(ended func(prefixLimit) bool) {
	l.prefixes = slices.DeleteFunc(l.prefixes, func(p prefixLimit) bool {
		if !ended(p) {
			return false
		}
		row := p.Row()
		row.Name, row.CurrentRate = l.quota.Name+" (limits that have ended)", 0
		row.Calls, row.Throttles = row.Calls+l.past.Calls, row.Throttles+l.past.Throttles
		row.Waited, row.Blocked = row.Waited+l.past.Waited, row.Blocked+l.past.Blocked
		l.past = row
		return true
	})
	l.limited.Store(len(l.prefixes) > 0)
}

func (l *lane) rows() (rows []report.Bucket) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.prefixes {
		rows = append(rows, p.Row())
	}
	if l.past.Name != "" {
		rows = append(rows, l.past)
	}
	return rows
}
