package ecsclient

import (
	"context"
	"sync"
	"time"

	"github.com/aws/smithy-go/middleware"

	"github.com/evenkeel-go/evenkeel/adaptive"
	"github.com/evenkeel-go/evenkeel/internal/engine"
)

// longestTurn keeps a registration that hangs from holding up the rest of its family.
const longestTurn = 10 * time.Second

// familyTurn lets the registrations of one task definition family go one at a
// time. Left to collide, their retries would drain the bucket that all families share.
type familyTurn chan struct{}

func newFamilyTurn() familyTurn { return make(familyTurn, 1) }

func (familyTurn) ID() string { return engine.PolicyID }

func (turn familyTurn) HandleFinalize(ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler) (
	out middleware.FinalizeOutput, metadata middleware.Metadata, err error,
) {
	start := time.Now()
	select {
	case turn <- struct{}{}:
		end := sync.OnceFunc(func() { <-turn })
		defer end()
		defer time.AfterFunc(longestTurn, end).Stop()
		return next.HandleFinalize(ctx, in)
	case <-ctx.Done():
		return out, metadata, &adaptive.WaitError{Bucket: "ECS task definition family", Waited: time.Since(start), Err: ctx.Err()}
	}
}
