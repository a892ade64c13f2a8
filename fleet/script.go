package fleet

import (
	"context"
	_ "embed" // the script's parts
	"encoding/json"
	"fmt"
	"net/url"

	"github.com/redis/go-redis/v9"

	"github.com/evenkeel-go/evenkeel/internal/fleetlimit"
)

// formatVersion is in every key. It must change with any change to a bucket's
// value that the previous script would misread.
const formatVersion = "v1"

var (
	//go:embed learner.lua
	learnerSource string
	//go:embed bucket.lua
	bucketSource string
	//go:embed exchange.lua
	exchangeSource string

	script = redis.NewScript(learnerSource + bucketSource + exchangeSource)
)

type server struct {
	client redis.UniversalClient
	prefix string
}

// key puts all the buckets that one call can cost under one hash tag.
func (s server) key(id fleetlimit.ID) string {
	text := url.QueryEscape
	return fmt.Sprintf("%s:%s:{%s:%s:%s}:%s",
		s.prefix, formatVersion, text(id.Service), text(id.Account), text(id.Region), text(id.Name))
}

// exchange is safe under the client's own retries: a repeat wastes the first
// run's grants, and cannot cut a rate twice.
func (s server) exchange(ctx context.Context, request *fleetlimit.Request) (*fleetlimit.Reply, error) {
	keys := make([]string, len(request.Buckets))
	for i, claim := range request.Buckets {
		keys[i] = s.key(claim.ID)
	}
	argument, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	text, err := script.Run(ctx, s.client, keys, argument).Text()
	if err != nil {
		return nil, err
	}

	var reply fleetlimit.Reply
	if err := json.Unmarshal([]byte(text), &reply); err != nil {
		return nil, fmt.Errorf("read the script's reply: %w", err)
	}
	if len(reply.Buckets) != len(keys) || len(reply.Delays) > len(request.Wants) {
		return nil, fmt.Errorf("the script's reply has %d buckets and %d grants, for %d and %d",
			len(reply.Buckets), len(reply.Delays), len(keys), len(request.Wants))
	}
	return &reply, nil
}
