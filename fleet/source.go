package fleet

import (
	"cmp"
	"encoding/json"
	"log/slog"
	"sync"
	"time"

	"github.com/evenkeel-go/evenkeel/adaptive"
	"github.com/evenkeel-go/evenkeel/internal/engine"
	"github.com/evenkeel-go/evenkeel/internal/learn"
)

const (
	// inUseFor is shorter than the life of any key, so a bucket that vanishes within it was lost.
	inUseFor = 30 * time.Second
	// A process that has spent its own tokens within rejoinFor has spent the server's too.
	rejoinFor = 10 * time.Second
	// maxRefusalBytes bounds what one exchange tells of a bucket's throttles: some hundreds.
	maxRefusalBytes = 64 << 10
)

// The report's notes.
const (
	noteAway    = "The fleet's store was unreachable or slow for a time, during which this process kept to local limits."
	noteLost    = "The fleet's store was flushed or restarted. Its buckets started again, empty."
	noteDiffers = "Processes of the fleet state different limits, Share or Probe for one bucket. The lowest applies to all."
)

// source is the adaptive.Source of one bucket in the store. A bucket's lock comes before its own.
type source struct {
	bucket *engine.Bucket
	queue  *adaptive.Queue
	limit  adaptive.Limit // the whole fleet's
	asker

	mu       sync.Mutex
	feedback feedback
	urgent   bool      // the feedback should not wait for the next turn
	state    state     // from the latest reply
	seen     time.Time // when that came
	bornAt   time.Time // when the store was seen to have lost the bucket
	coldAt   time.Time // when the first requests after an idle time were asked for
	spentAt  time.Time // when the process last spent its own tokens
	away     bool
	slowed   bool // the log has yet to hear of a recovery
}

// open asks nothing of the store until the first call.
func (s link) open(b *engine.Bucket, q *adaptive.Queue) adaptive.Source {
	share := cmp.Or(b.Settings.Share, 1)
	src := &source{bucket: b, queue: q, limit: adaptive.Limit{Burst: b.Limit.Burst * share, Rate: b.Limit.Rate * share}}
	src.link, src.woken = s, make(chan struct{}, 1)
	q.Observe((&state{Limit: src.limit.Rate, Probe: b.Settings.Probe, Calm: -1, RefusedFor: -1}).view())
	return src
}

func (s *source) Refund(tokens float64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.away {
		s.spentAt = time.Now()
	} else {
		s.feedback.Refund += tokens
	}
	s.hastenLocked()
}

// Admitted rides on the next exchange, unless the store needs it sooner.
func (s *source) Admitted() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.feedback.Admitted = true
	if s.state.RefusedFor >= 0 {
		s.state.RefusedFor = -1
		s.hastenLocked()
	}
	if !s.coldAt.IsZero() && !s.state.Probe {
		if lost := learn.ColdLoss(time.Since(s.coldAt), s.state.Limit, s.state.Capacity); lost > 0 {
			s.feedback.Refund -= lost
			s.hastenLocked()
		}
	}
	s.coldAt = time.Time{}
}

func (s *source) Throttled(t learn.Throttle, sent time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sent.Before(s.bornAt) { // it counts as a throttle, and measures nothing
		t = learn.Throttle{}
	}
	if line, err := json.Marshal(t); err == nil && len(s.feedback.Refusals) < maxRefusalBytes {
		s.feedback.Refusals += string(line) + "\n"
	}
	s.hastenLocked()
}

func (s *source) hastenLocked() {
	s.urgent = true
	s.wakeLocked()
}

// claim takes the feedback that has gathered.
func (s *source) claim(t *ticket) claim {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := claim{
		ID: s.bucket.ID, Burst: s.limit.Burst, Rate: s.limit.Rate, Probe: s.bucket.Settings.Probe, Ticket: t,
		InUse: time.Since(s.seen) < inUseFor, Rejoin: s.away && time.Since(s.spentAt) < rejoinFor, feedback: s.feedback,
	}
	s.feedback, s.urgent = feedback{}, false
	return c
}

// observe takes in the bucket's part of a reply. It has granted what was asked for then, if anything.
func (s *source) observe(now state, granted time.Time) {
	s.mu.Lock()
	old, back := s.state, s.away
	lost := old.Born != now.Born && time.Since(s.seen) < inUseFor
	cut := now.Cuts > old.Cuts && now.Pace > 0 && now.Pace != old.Pace
	recovered := !cut && s.slowed && (now.Pace == 0 || now.rate() == now.view().Limit)
	s.state, s.seen, s.away, s.slowed = now, time.Now(), false, cut || s.slowed && !recovered
	if lost {
		s.bornAt = s.seen
	}
	if now.Cold {
		s.coldAt = granted
	}
	if now.Homework != nil {
		s.feedback.Lesson = now.lesson()
		s.hastenLocked()
	}
	s.mu.Unlock()
	if back {
		s.bucket.Log(slog.LevelInfo, "the fleet's store is back")
	}
	if lost {
		s.bucket.Note(noteLost)
	}
	if now.Differs {
		s.bucket.Note(noteDiffers)
	}
	if cut || recovered {
		s.bucket.Log(slog.LevelInfo, "rate changed", slog.Float64("rate", now.rate()))
	}
}

func (s *source) fail(cause error) {
	s.mu.Lock()
	wasAway := s.away
	s.away, s.feedback = true, feedback{}
	s.mu.Unlock()
	if !wasAway {
		s.bucket.Note(noteAway)
		s.bucket.Log(slog.LevelWarn, "the fleet's store is away", slog.Any("error", cause))
	}
	s.queue.Away()
}
