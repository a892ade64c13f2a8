// Package prefixes paces the keys of S3 buckets. A client cannot see how S3 has
// partitioned its keys, so it limits the folders where it meets SlowDown.
package prefixes

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/evenkeel-go/evenkeel/adaptive"
	"github.com/evenkeel-go/evenkeel/internal/bounded"
	"github.com/evenkeel-go/evenkeel/internal/engine"
	"github.com/evenkeel-go/evenkeel/internal/quota"
	"github.com/evenkeel-go/evenkeel/report"
)

const (
	mostS3Buckets = 1024

	// When this many folders have limits, the cause lies higher up, and they are merged.
	mostFolders = 8

	// What S3 promises at the least for each partitioned prefix.
	documentedReads, documentedWrites = 5500, 3500
)

// Limits holds the limits of every S3 bucket. It is safe for concurrent use.
type Limits struct {
	service   engine.Service
	kmsRates  map[string]float64
	s3Buckets *bounded.Map[string, *s3Bucket]
}

type s3Bucket struct {
	whole         *engine.Bucket // paid by every request; only KMS makes it a limit
	reads, writes *folders
}

// New takes the fixed rates of S3 buckets, by name.
func New(service engine.Service, kmsRates map[string]float64) *Limits {
	return &Limits{service, maps.Clone(kmsRates), bounded.NewMap[string, *s3Bucket](mostS3Buckets)}
}

func (l *Limits) newS3Bucket(region, name string) *s3Bucket {
	kms := quota.Quota{Name: cmp.Or(name, "(no bucket)"), Label: "kms"}
	if rate := l.kmsRates[name]; rate > 0 {
		// KMS counts each second apart, so there is no burst to speak of.
		kms.Limit = adaptive.Limit{Burst: max(rate/20, 1), Rate: rate}
	}
	whole := l.service.NewBucket("", region, &kms, 0)
	newFolders := func(what string, documented float64) *folders {
		return &folders{service: l.service, region: region, whole: whole, quota: quota.Quota{
			Name: kms.Name + " " + what, Label: what, Documented: documented,
			Advice: "S3 adds capacity to a prefix gradually. Spreading keys over more prefixes helps.",
		}}
	}
	return &s3Bucket{whole, newFolders("reads", documentedReads), newFolders("writes", documentedWrites)}
}

// Rows returns the token buckets' part of the report.
func (l *Limits) Rows() (rows []report.Bucket) {
	for _, b := range l.s3Buckets.Snapshot() {
		whole := b.whole.Row()
		if whole.Throttles > 0 || whole.CurrentRate > 0 {
			whole.Name += " (SSE-KMS)"
			whole.QuotaService, whole.RateQuotaCode = "kms", "L-6E3AF000"
			whole.Advice = "KMS is the bottleneck. S3 Bucket Keys remove up to 99% of the KMS calls, for objects written after they are turned on."
		}
		rows = b.writes.appendRows(b.reads.appendRows(append(rows, whole)))
	}
	return rows
}

// Key stands for the limits on reading, or on writing, one key.
type Key struct {
	folders *folders
	key     string
}

// Key finds a key's limits.
func (l *Limits) Key(region, bucket, key string, reads bool) Key {
	b := l.s3Buckets.Get(bucket, func() *s3Bucket { return l.newS3Bucket(region, bucket) })
	if reads {
		return Key{b.reads, key}
	}
	return Key{b.writes, key}
}

// KMS returns the token bucket that a throttle by KMS slows.
func (k Key) KMS() *engine.Bucket { return k.folders.whole }

// Folder returns the token bucket that a SlowDown slows, and makes one if need be.
func (k Key) Folder() *engine.Bucket { return k.folders.limit(k.key) }

// Costs appends what one request pays.
func (k Key) Costs(costs []engine.Cost) []engine.Cost {
	if folder := k.folders.find(k.key); folder != nil {
		costs = append(costs, engine.Cost{Bucket: folder, Tokens: 1})
	}
	return append(costs, engine.Cost{Bucket: k.KMS(), Tokens: 1})
}

// TryTake pays for one request, if that needs no wait.
func (k Key) TryTake() bool {
	folder := k.folders.find(k.key)
	return (folder == nil || folder.TryTake()) && k.KMS().TryTake()
}

// Throttling tells whether S3 is pushing back on the key.
func (k Key) Throttling() bool {
	folder := k.folders.find(k.key)
	return folder != nil && folder.Stats().Throttling || k.KMS().Stats().Throttling
}

// folderLimit paces the keys of one folder, or of all the folders beneath it.
type folderLimit struct {
	*engine.Bucket
	folder  string // empty, or ending in a slash
	beneath bool
}

// folders holds the limits on an S3 bucket's reads, or on its writes.
type folders struct {
	service engine.Service
	region  string
	whole   *engine.Bucket
	quota   quota.Quota // each limit adds its folder to the name
	limited atomic.Bool

	mu     sync.Mutex
	limits []folderLimit
	past   report.Bucket // the sum of the limits that have ended
}

func folderOf(key string) string { return key[:strings.LastIndexByte(key, '/')+1] }

// find returns the limit on a key, or nil.
func (f *folders) find(key string) *engine.Bucket {
	if !f.limited.Load() {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.retireLocked(func(l folderLimit) bool {
		stats := l.Stats()
		return stats.Rate == 0 && stats.Throttles > 0 && !stats.Throttling
	})
	return f.findLocked(folderOf(key))
}

func (f *folders) findLocked(folder string) *engine.Bucket {
	for _, l := range f.limits {
		if folder == l.folder || l.beneath && strings.HasPrefix(folder, l.folder) {
			return l.Bucket
		}
	}
	return nil
}

// limit returns the limit on a key that met SlowDown, and makes one if need be.
func (f *folders) limit(key string) *engine.Bucket {
	folder := folderOf(key)
	f.mu.Lock()
	defer f.mu.Unlock()
	if bucket := f.findLocked(folder); bucket != nil {
		return bucket
	}

	f.addLocked(folderLimit{folder: strings.Clone(folder)})
	if len(f.limits) >= mostFolders {
		parent := f.commonParentLocked()
		f.retireLocked(func(l folderLimit) bool { return strings.HasPrefix(l.folder, parent) })
		f.addLocked(folderLimit{folder: parent, beneath: true})
	}
	return f.findLocked(folder)
}

// addLocked starts a limit from the rate of the whole S3 bucket, since nothing
// counts the requests of a folder until it has one.
func (f *folders) addLocked(l folderLimit) {
	quota, where := f.quota, "in"
	if l.beneath {
		where = "under"
	}
	quota.Name += fmt.Sprintf(" %s %q", where, l.folder)
	l.Bucket = f.service.NewBucket("", f.region, &quota, max(f.whole.Stats().SendRate, 1))
	f.limits = append(f.limits, l)
	f.limited.Store(true)
}

// commonParentLocked returns the deepest folder that holds half of the limits.
func (f *folders) commonParentLocked() (deepest string) {
	for _, l := range f.limits {
		for parent := l.folder; len(parent) > len(deepest); parent = folderOf(parent[:len(parent)-1]) {
			held := 0
			for _, other := range f.limits {
				if strings.HasPrefix(other.folder, parent) {
					held++
				}
			}
			if held >= mostFolders/2 {
				deepest = parent
				break
			}
		}
	}
	return deepest
}

func (f *folders) retireLocked(ended func(folderLimit) bool) {
	f.limits = slices.DeleteFunc(f.limits, func(l folderLimit) bool {
		if !ended(l) {
			return false
		}
		row := l.Row()
		row.Name, row.CurrentRate = f.quota.Name+" (limits that have ended)", 0
		row.Calls, row.Throttles = row.Calls+f.past.Calls, row.Throttles+f.past.Throttles
		row.Waited, row.Blocked = row.Waited+f.past.Waited, row.Blocked+f.past.Blocked
		f.past = row
		return true
	})
	f.limited.Store(len(f.limits) > 0)
}

func (f *folders) appendRows(rows []report.Bucket) []report.Bucket {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, l := range f.limits {
		rows = append(rows, l.Row())
	}
	if f.past.Name != "" {
		rows = append(rows, f.past)
	}
	return rows
}
