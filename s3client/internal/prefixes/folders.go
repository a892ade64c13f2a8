package prefixes

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evenkeel-go/evenkeel/internal/engine"
	"github.com/evenkeel-go/evenkeel/internal/quota"
	"github.com/evenkeel-go/evenkeel/report"
)

const (
	// When this many folders have limits, the cause lies higher up, and they are merged.
	mostFolders = 8
	// Under Observe no limit ends by itself, so strays make way first, and more may gather before a merge.
	mostObservedFolders = 64

	// severalFolders stands for the folder of a request whose keys have no one folder.
	severalFolders = "*"
)

// folderLimit paces the keys of one folder, or of all the folders beneath it.
type folderLimit struct {
	*engine.Bucket
	folder  string // empty, or ending in a slash
	beneath bool
	made    time.Time
}

// calm tells whether the limit can go. Under Observe it stays for the report.
func (l folderLimit) calm() bool {
	stats := l.Stats()
	return !l.Settings.Observe && stats.Rate == 0 && !stats.Throttling && !l.awaitsThrottle(stats.Throttles)
}

// awaitsThrottle is true of a new limit, which has yet to be told of its throttle.
// One that a bulk delete made may never be.
func (l folderLimit) awaitsThrottle(told int64) bool {
	return told == 0 && time.Since(l.made) <= time.Second
}

// folders holds the limits on an S3 bucket's reads, or on its writes.
type folders struct {
	service engine.Service
	region  string
	quota   quota.Quota // each limit adds its folder to the name
	limited atomic.Bool

	mu     sync.Mutex
	limits []folderLimit
	past   report.Bucket // the sum of the limits that have ended
}

func folderOf(key string) string { return key[:strings.LastIndexByte(key, '/')+1] }

// find returns the limit on a folder, or nil.
func (f *folders) find(folder string) *engine.Bucket {
	if !f.limited.Load() {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.retireLocked(folderLimit.calm)
	return f.findLocked(folder)
}

func (f *folders) findLocked(folder string) *engine.Bucket {
	for _, l := range f.limits {
		if folder == l.folder || l.beneath && strings.HasPrefix(folder, l.folder) {
			return l.Bucket
		}
	}
	return nil
}

// limit returns the limit on a folder that met SlowDown, and makes one if need be.
func (f *folders) limit(folder string) *engine.Bucket {
	f.mu.Lock()
	defer f.mu.Unlock()
	if bucket := f.findLocked(folder); bucket != nil {
		return bucket
	}

	f.addLocked(folderLimit{folder: strings.Clone(folder)})
	most := mostFolders
	if f.service.Settings.Observe {
		f.retireStraysLocked()
		most = mostObservedFolders
	}
	if len(f.limits) >= most {
		parent := f.commonParentLocked()
		f.retireLocked(func(l folderLimit) bool { return strings.HasPrefix(l.folder, parent) })
		f.addLocked(folderLimit{folder: parent, beneath: true})
	}
	return f.findLocked(folder)
}

// retireStraysLocked keeps the folders with the most throttles.
func (f *folders) retireStraysLocked() {
	if len(f.limits) <= mostFolders {
		return
	}
	var counts []int64
	for _, l := range f.limits {
		counts = append(counts, l.Row().Throttles)
	}
	slices.Sort(counts)
	f.retireLocked(func(l folderLimit) bool {
		told := l.Row().Throttles
		return told <= counts[len(counts)-mostFolders] && !l.awaitsThrottle(told)
	})
}

// addLocked starts a limit with no rate, because one SlowDown may be a stray.
func (f *folders) addLocked(l folderLimit) {
	quota, where := f.quota, "in"
	if l.beneath {
		where = "under"
	}
	if l.folder == severalFolders {
		quota.Name += " to several folders at once"
	} else {
		quota.Name += fmt.Sprintf(" %s %q", where, l.folder)
	}
	l.made = time.Now()
	l.Bucket = f.service.NewBucket("", f.region, &quota)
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
		if row.Name, row.CurrentRate = f.quota.Name+" (limits that have ended)", 0; l.Settings.Observe {
			row.Name = f.quota.Name + " in other folders"
		}
		row.Calls, row.Throttles = row.Calls+f.past.Calls, row.Throttles+f.past.Throttles
		row.Waited, row.Blocked = row.Waited+f.past.Waited, row.Blocked+f.past.Blocked
		row.MissedDeadlines += f.past.MissedDeadlines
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

// appendCosts has a request pay each limit for its keys there, up to most limits.
// They are listed in one order for all requests, as the token buckets require.
func (f *folders) appendCosts(costs []engine.Cost, keys []string, most int) []engine.Cost {
	if !f.limited.Load() {
		return costs
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.retireLocked(folderLimit.calm)
	tokens := map[*engine.Bucket]float64{}
	for _, key := range keys {
		tokens[f.findLocked(folderOf(key))]++
	}
	if sharedFolder(keys) == severalFolders {
		tokens[f.findLocked(severalFolders)] = float64(len(keys))
	}
	for _, l := range f.limits {
		if tokens[l.Bucket] > 0 && most > 0 {
			costs, most = append(costs, engine.Cost{Bucket: l.Bucket, Tokens: tokens[l.Bucket]}), most-1
		}
	}
	return costs
}

func sharedFolder(keys []string) string {
	folder := folderOf(keys[0])
	if slices.ContainsFunc(keys, func(key string) bool { return folderOf(key) != folder }) {
		return severalFolders
	}
	return folder
}

func (f *folders) inUse() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.ContainsFunc(f.limits, folderLimit.InUse)
}
