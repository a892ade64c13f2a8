// Package bounded provides a concurrent map that forgets what is not in use.
package bounded

import (
	"sync"
	"sync/atomic"
)

// Map makes values on demand. When it is full, a new key evicts one that has
// not been used lately. A value with a method InUse() bool stays while that is
// true, even past the limit. The method runs under the map's lock.
type Map[K comparable, V any] struct {
	limit int

	mu      sync.RWMutex
	entries map[K]*entry[V]
	clock   []K // every key, swept in a circle for eviction
	hand    int
}

// mostKept is how many values in use one search passes over before the map grows.
const mostKept = 32

type entry[V any] struct {
	value V
	used  atomic.Bool
}

// NewMap returns a map that is full at limit entries.
func NewMap[K comparable, V any](limit int) *Map[K, V] {
	return &Map[K, V]{limit: limit, entries: map[K]*entry[V]{}}
}

// Get returns the key's value. If there is none it calls create, under the map's lock.
func (m *Map[K, V]) Get(key K, create func() V) V {
	if value, ok := m.Find(key); ok {
		return value
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	e := m.entries[key]
	if e == nil {
		e = &entry[V]{value: create()}
		m.admitLocked(key)
		m.entries[key] = e
	}
	return e.value
}

// Find returns the key's value, if it has one.
func (m *Map[K, V]) Find(key K) (value V, ok bool) {
	m.mu.RLock()
	e := m.entries[key]
	m.mu.RUnlock()
	if e == nil {
		return value, false
	}
	if !e.used.Load() {
		e.used.Store(true)
	}
	return e.value, true
}

func (m *Map[K, V]) admitLocked(key K) {
	for kept := 0; len(m.clock) >= m.limit && kept < mostKept; {
		m.hand %= len(m.clock)
		e := m.entries[m.clock[m.hand]]
		if e.used.Swap(false) {
			m.hand++
			continue
		}
		if v, ok := any(e.value).(interface{ InUse() bool }); ok && v.InUse() {
			m.hand, kept = m.hand+1, kept+1
			continue
		}
		delete(m.entries, m.clock[m.hand])
		last := len(m.clock) - 1
		if last < m.limit {
			m.clock[m.hand] = key
			m.hand++
			return
		}
		m.clock[m.hand], m.clock = m.clock[last], m.clock[:last] // back towards the limit
	}
	m.clock = append(m.clock, key)
}

// Snapshot returns a copy of the contents.
func (m *Map[K, V]) Snapshot() map[K]V {
	m.mu.RLock()
	defer m.mu.RUnlock()
	values := make(map[K]V, len(m.entries))
	for key, e := range m.entries {
		values[key] = e.value
	}
	return values
}
