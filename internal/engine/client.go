package engine

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/aws/smithy-go/metrics"
	"github.com/aws/smithy-go/middleware"

	"github.com/evenkeel-go/evenkeel/internal/quota"
	"github.com/evenkeel-go/evenkeel/internal/sdkshim"
	"github.com/evenkeel-go/evenkeel/report"
)

// Client is Evenkeel's view of one SDK client.
type Client struct {
	Service
	Metrics func() *Metrics

	// Reporter gives the report that [ReportOf] finds.
	Reporter func() report.Report

	newStep               func(*Client) *Step
	latestKey             atomic.Pointer[string]
	findOrder             sync.Once
	fetchesForEachAttempt bool
	retryer               *retryer
	table                 *quota.Table // nil unless the service is a TableService
}

// Install wraps the client's retryer, and gives each of its calls the step that
// newStep returns. It replaces any earlier installation.
func (s Service) Install(h sdkshim.Hooks, newStep func(*Client) *Step) *Client {
	c := &Client{Service: s, Reporter: s.Report, newStep: newStep}
	c.Metrics = sync.OnceValue(func() *Metrics {
		return s.NewMetrics(cmp.Or[metrics.MeterProvider](s.Settings.MeterProvider, *h.MeterProvider))
	})
	if s.Settings.Disabled {
		if uninstall(h); !s.Settings.Observe {
			return c
		}
	} else {
		c.retryer = wrapRetryer(s.ID, *h.Retryer)
		*h.Retryer = c.retryer
	}
	*h.APIOptions = append(slices.Clip(*h.APIOptions), func(stack *middleware.Stack) error {
		if IsInstalled(stack) {
			if _, err := stack.Initialize.Remove(stepID); err != nil {
				return err
			}
		}
		return stack.Initialize.Add(c.stepFor(stack), middleware.After)
	})
	return c
}

func (c *Client) stepFor(stack *middleware.Stack) *Step {
	step := c.newStep(c)
	step.client, step.stack = c, stack
	return step
}

// uninstall undoes an earlier installation. A step that does nothing keeps its
// place, so that [IsInstalled] knows that the client was not missed.
func uninstall(h sdkshim.Hooks) {
	earlier, ok := (*h.Retryer).(*retryer)
	if !ok {
		return
	}
	*h.Retryer = earlier.inner
	idle := middleware.InitializeMiddlewareFunc(stepID, func(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (
		middleware.InitializeOutput, middleware.Metadata, error,
	) {
		return next.HandleInitialize(ctx, in)
	})
	*h.APIOptions = append(slices.Clip(*h.APIOptions), func(stack *middleware.Stack) error {
		_, _ = stack.Initialize.Swap(stepID, idle) // fails if the user has dropped the step already
		return nil
	})
}

// IsInstalled tells whether a call's client went through [Service.Install].
func IsInstalled(stack *middleware.Stack) bool {
	_, ok := stack.Initialize.Get(stepID)
	return ok
}
