package bounded

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestKeysInUseSurviveAFloodOfOthers(t *testing.T) {
	m := NewMap[int, *int](8)
	create := func() *int { return new(int) }
	busy := m.Get(-1, create)
	for key := range 1000 {
		assert.Same(t, busy, m.Get(-1, create))
		m.Get(key, create)
	}
	assert.Len(t, m.Snapshot(), 8)
}

type pinnable struct{ pinned bool }

func (p *pinnable) InUse() bool { return p.pinned }

func TestValuesInUseStayPastTheLimitUntilTheyAreFree(t *testing.T) {
	m := NewMap[int, *pinnable](8)
	for key := range 100 {
		m.Get(key, func() *pinnable { return &pinnable{true} })
	}
	flood := func(from int) {
		for key := range 1000 {
			m.Get(from+key, func() *pinnable { return &pinnable{} })
		}
	}
	flood(1000)
	for key := range 100 {
		value, ok := m.Find(key)
		if assert.True(t, ok, key) {
			value.pinned = false
		}
	}
	assert.Less(t, len(m.Snapshot()), 120)
	flood(2000)
	assert.Len(t, m.Snapshot(), 8)
}
