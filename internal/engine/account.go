package engine

import (
	"cmp"
	"context"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/evenkeel-go/evenkeel/internal/fleetlimit"
	"github.com/evenkeel-go/evenkeel/internal/sdkshim"
)

// maxSigners bounds the credential providers whose account is remembered.
const maxSigners = 1000

// sharedQuestionWait is how long a call waits for another's question, which may hang.
const sharedQuestionWait = time.Second

// signer remembers the account of a provider that does not cache, and may be
// slow or charge for every question.
type signer struct {
	asked    atomic.Bool
	answered chan struct{} // closed when the first question is over
	known    atomic.Pointer[signerAnswer]
}

type signerAnswer struct {
	account, accessKeyID string
	stale                bool // a request has been signed with another key since
	varies               bool // the provider has answered with several accounts
}

// Account returns the account that signs the call. Fetching cached credentials
// before the wait also keeps callers from bunching up behind a cold fetch.
func (s *Step) Account(ctx context.Context) (account string) {
	c := s.client
	provider, ok := c.signedBy.Of(s.stack)
	if !ok {
		provider = *c.credentials
	}
	switch provider := provider.(type) {
	case nil:
	case *aws.CredentialsCache:
		account = cachedAccount(ctx, provider)
	default:
		s.signer = c.signers.Get(sdkshim.IdentityOf(provider), func() *signer { return &signer{answered: make(chan struct{})} })
		account = s.signer.account(ctx, provider)
	}
	if account = cmp.Or(account, c.Settings.AccountID); account == "" && c.Settings.Fleet != nil && ctx.Err() == nil {
		c.Note(fleetlimit.NoteNoAccount)
	}
	return account
}

func (s *signer) account(ctx context.Context, provider aws.CredentialsProvider) string {
	if s.known.Load() == nil { // the first callers share one question
		if !s.asked.Swap(true) {
			defer close(s.answered)
		} else {
			select {
			case <-s.answered:
			case <-time.After(sharedQuestionWait):
			case <-ctx.Done():
				return ""
			}
		}
	}
	known := s.known.Load()
	if known != nil && !known.stale && !known.varies {
		return known.account
	}
	creds, err := provider.Retrieve(ctx)
	s.known.Store(&signerAnswer{
		account: creds.AccountID, accessKeyID: creds.AccessKeyID, stale: err != nil,
		varies: known != nil && (known.varies || err == nil && known.accessKeyID != "" && known.account != creds.AccountID),
	})
	return creds.AccountID
}

// check has the provider asked again if a request shows that its key has changed.
func (s *signer) check(sent *smithyhttp.Request) {
	known, signature := s.known.Load(), sent.Header.Get("Authorization")
	if known != nil && signature != "" && !strings.Contains(signature, known.accessKeyID) {
		stale := *known
		stale.stale = true
		s.known.CompareAndSwap(known, &stale)
	}
}
