package engine

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
)

// earlyRefreshWait is how long a call waits for credentials that it does not need yet.
const earlyRefreshWait = time.Second

// cachedAccount ignores a failure, which signing reports in the SDK's words.
//
// The call that starts an early refresh waits for it, and a refresh outlasts
// STS's throttles. If that wait is ended, the cache answers with the old
// credentials and the refresh goes on. If it has none to use, the call waits on.
func cachedAccount(ctx context.Context, cache *aws.CredentialsCache) string {
	brief := &briefContext{Context: ctx}
	creds, err := cache.Retrieve(brief)
	if brief.waiting != nil {
		if err != nil && brief.waiting.Err() != nil {
			creds, _ = cache.Retrieve(ctx)
		}
		brief.cancel()
	}
	return creds.AccountID
}

// briefContext starts its timer only when it is waited on, which few calls do.
// The cache hides Done from the provider, so one goroutine calls it.
type briefContext struct {
	context.Context
	waiting context.Context
	cancel  context.CancelFunc
}

func (c *briefContext) Done() <-chan struct{} {
	if c.waiting == nil {
		c.waiting, c.cancel = context.WithTimeout(c.Context, earlyRefreshWait)
	}
	return c.waiting.Done()
}
