package engine

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel/internal/quota"
)

// refuse throttles one call every few seconds, while others may be served. It is admitted
// after most refusals, unless it gives up first. refuse returns how many it had.
func refuse(t *testing.T, b *Bucket, most int, othersAreServed bool) (refusals int) {
	var call Call
	for {
		require.NoError(t, call.Wait(t.Context(), Cost{b, 1}))
		if refusals == most {
			call.Admitted(t.Context())
			return refusals
		}
		if refusals++; call.Throttled(t.Context(), b, errors.New("rate exceeded")) != nil {
			return refusals
		}
		time.Sleep(3 * time.Second)
		if othersAreServed {
			refuse(t, b, 0, false)
		}
		time.Sleep(time.Millisecond)
	}
}

func TestACallIsHopelessOnlyPastTheBadLuckOfOthers(t *testing.T) {
	const usual = 41 // refusals, in lonePatience
	tests := []struct {
		name   string
		before func(*testing.T, *Bucket)
		later  bool
	}{
		{name: "no other was refused", before: func(*testing.T, *Bucket) {}},
		{name: "all were refused for a spell", before: func(t *testing.T, b *Bucket) { refuse(t, b, 30, false) }},
		{name: "a crowd", later: true, before: func(t *testing.T, b *Bucket) { refuse(t, b, 30, true) }},
		{name: "a crowd that lasts", later: true, before: func(t *testing.T, b *Bucket) {
			refuse(t, b, 31, true)
			for range 6 {
				refuse(t, b, 30, true)
			}
		}},
		{name: "a crowd that has gone", before: func(t *testing.T, b *Bucket) {
			refuse(t, b, 30, true)
			time.Sleep(provenFor)
		}},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var common Common
				e, err := New(&common, &common, []func(*Common){})
				require.NoError(t, err)
				b := e.Service("ECR").Bucket("123456789012", "us-east-1", &quota.Quota{Name: "scans"})
				tt.before(t, b)

				refusals := refuse(t, b, 100, true)

				if tt.later {
					assert.InDelta(t, 60, refusals, 5)
				} else {
					assert.Equal(t, usual, refusals)
				}
			})
		})
	}
}
