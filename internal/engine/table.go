package engine

import (
	"context"

	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/smithy-go/middleware"

	"github.com/evenkeel-go/evenkeel/internal/quota"
)

// TableService is a service that needs no code of its own beyond these fields.
type TableService struct {
	Service
	Table *quota.Table

	// IsThrottle tells whether an error means that calls come too fast.
	IsThrottle func(error) bool

	// Variant, if set, returns the name under which the table lists a call.
	Variant func(operation string, input any) string
}

// Apply installs the service in a client's *Options.
func (t *TableService) Apply(options any) {
	t.InstallIn(options, func(*Client) *Step {
		c := &tableCall{service: t}
		c.step.Policy = c
		return &c.step
	})
}

// tableCall is the Policy of one call to a TableService.
type tableCall struct {
	step    Step
	service *TableService
	costs   []Cost
	storage [quota.MaxPerOperation]Cost
}

func (c *tableCall) Begin(ctx context.Context, _ *middleware.Stack, input any) (bool, error) {
	account, region, operation := c.step.Account(ctx), awsmiddleware.GetRegion(ctx), awsmiddleware.GetOperationName(ctx)
	if c.service.Variant != nil {
		operation = c.service.Variant(operation, input)
	}
	c.costs = c.storage[:0]
	for _, q := range c.service.Table.Of(operation) {
		c.costs = append(c.costs, Cost{Bucket: c.service.Bucket(account, region, q), Tokens: 1})
	}
	return true, nil
}

func (c *tableCall) Costs(context.Context, []Cost) []Cost { return c.costs }

// Judge blames the narrowest bucket, because a throttle does not say which was empty.
func (c *tableCall) Judge(_ any, err error) Verdict {
	if err == nil || !c.service.IsThrottle(err) {
		return Verdict{}
	}
	return Verdict{Throttle: err, Empty: c.costs[0].Bucket, RetryAfter: RetryAfter(ResponseOf(err))}
}
