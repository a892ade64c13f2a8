package fleetlimit

import (
	"context"
	"errors"
	"time"
)

// Store is opaque to users, who know it as fleet.Store. It must gain no
// exported field or method.
type Store struct {
	exchange Exchange
	timeout  time.Duration
}

// Exchange makes one atomic round trip. It may outlast its context. A reply
// without an error has one State for each bucket, and no more delays than wants.
type Exchange func(context.Context, *Request) (*Reply, error)

// NewStore returns a store that counts as away when an exchange fails or takes
// longer than timeout.
func NewStore(exchange Exchange, timeout time.Duration) *Store {
	return &Store{exchange: exchange, timeout: timeout}
}

// Validate refuses a zero Store. Nil, which means no store, is valid.
func Validate(s *Store) error {
	if s != nil && s.exchange == nil {
		return errors.New("option Fleet is an empty store, want one from fleet.New")
	}
	return nil
}
