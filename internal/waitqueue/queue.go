// Package waitqueue orders the calls that wait for tokens.
package waitqueue

import (
	"cmp"
	"container/heap"
	"iter"
	"slices"
	"time"
)

// Place is a call's claim to a turn. The call keeps it over all its attempts.
type Place struct {
	Arrived time.Time
	serial  uint64 // orders calls that arrived together
}

// Entry is one waiting attempt.
type Entry[T any] struct {
	Place
	Value T

	position int // in the heap, from 1; 0 while it is not queued
}

// Queued tells whether the entry is in a queue.
func (e *Entry[T]) Queued() bool { return e.position > 0 }

// Queue holds entries, oldest call first. The zero Queue is ready. It is not
// safe for concurrent use.
type Queue[T any] struct {
	entries byArrival[T]
	serials uint64
}

// Len counts the entries.
func (q *Queue[T]) Len() int { return len(q.entries) }

// Next returns the entry whose turn it is. There must be one.
func (q *Queue[T]) Next() *Entry[T] { return q.entries[0] }

// All yields the entries in no order. The queue must not change meanwhile.
func (q *Queue[T]) All() iter.Seq[*Entry[T]] { return slices.Values(q.entries) }

// Add queues an entry.
func (q *Queue[T]) Add(e *Entry[T]) {
	if e.serial == 0 {
		q.serials++
		e.serial = q.serials
	}
	heap.Push(&q.entries, e)
}

// Remove takes out an entry that is queued.
func (q *Queue[T]) Remove(e *Entry[T]) {
	if heap.Remove(&q.entries, e.position-1); len(q.entries) == 0 {
		q.entries = nil // a long queue's array is not kept
	}
}

type byArrival[T any] []*Entry[T]

func (h byArrival[T]) Len() int { return len(h) }

func (h byArrival[T]) Less(i, j int) bool { return h[i].Compare(h[j].Place) < 0 }

// Compare orders places by arrival.
func (p Place) Compare(other Place) int {
	return cmp.Or(p.Arrived.Compare(other.Arrived), cmp.Compare(p.serial, other.serial))
}

func (h byArrival[T]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].position, h[j].position = i+1, j+1
}

func (h *byArrival[T]) Push(x any) {
	*h = append(*h, x.(*Entry[T]))
	x.(*Entry[T]).position = len(*h)
}

func (h *byArrival[T]) Pop() any {
	last := len(*h) - 1
	e := (*h)[last]
	(*h)[last], e.position = nil, 0
	*h = (*h)[:last]
	return e
}
