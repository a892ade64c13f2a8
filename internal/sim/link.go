package sim

import (
	"sync"
	"time"
)

// Link is a network that all the connections to an in-memory [Server] share
// evenly. Its fields must not change once it is in use.
type Link struct {
	// Rate is in bytes a second, each way. It must be positive.
	Rate float64
	// Buffer is how many bytes a socket accepts before they have crossed. The default is 256 KiB.
	Buffer int
	// Freezes are the times, in order, during which nothing crosses.
	Freezes []Period

	mu     sync.Mutex
	freeAt [2]time.Time
}

// Period is a stretch of time.
type Period struct {
	From time.Time
	For  time.Duration
}

// Holds tells whether t falls in the period.
func (p Period) Holds(t time.Time) bool { return !t.Before(p.From) && t.Sub(p.From) < p.For }

type direction struct {
	link  *Link
	index int
}

func (l *Link) direction(index int) *direction {
	if l == nil {
		return nil
	}
	return &direction{l, index}
}

// carry queues a piece of the waiting bytes, and returns its size and when it arrives.
func (d *direction) carry(waiting int) (piece int, arrival time.Time) {
	l := d.link
	piece = min(waiting, max(4<<10, min(int(l.Rate*pieceTime.Seconds()), maxPiece)))
	l.mu.Lock()
	defer l.mu.Unlock()
	if arrival = time.Now(); arrival.Before(l.freeAt[d.index]) {
		arrival = l.freeAt[d.index]
	}
	for _, freeze := range l.Freezes {
		if freeze.Holds(arrival) {
			arrival = freeze.From.Add(freeze.For)
		}
	}
	l.freeAt[d.index] = arrival.Add(seconds(float64(piece) / l.Rate))
	return piece, l.freeAt[d.index]
}
