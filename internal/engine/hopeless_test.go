package engine

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestACallIsNotHopelessWhereOthersGetThroughAfterNearlyAsManyRefusals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h hopeless
		since := time.Now()
		assert.False(t, h.isHopeless(1, since))
		time.Sleep(lonePatience)
		h.served(2)
		assert.True(t, h.isHopeless(20, since))

		h.served(15)
		h.served(0)
		assert.False(t, h.isHopeless(44, since))
		assert.True(t, h.isHopeless(45, since))

		time.Sleep(provenFor)
		assert.True(t, h.isHopeless(20, since), "the crowd has gone")
	})
}
