package middleware

import (
	"context"
	"fmt"
	"strings"

	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	smithymiddleware "github.com/aws/smithy-go/middleware"

	"github.com/evenkeel-go/evenkeel/internal/engine"
)

// refuseUnpaced returns an API option that fails the service's calls if their
// client missed the config's ServiceOptions. Modules of any age obey APIOptions,
// and so does every other client of the config, which it must leave alone.
func refuseUnpaced(serviceID string) func(*smithymiddleware.Stack) error {
	return func(stack *smithymiddleware.Stack) error {
		return stack.Initialize.Add(&unpacedCheck{serviceID, stack}, smithymiddleware.After)
	}
}

type unpacedCheck struct {
	serviceID string
	stack     *smithymiddleware.Stack
}

func (c *unpacedCheck) ID() string { return "evenkeel.RefuseUnpaced " + c.serviceID }

func (c *unpacedCheck) HandleInitialize(ctx context.Context, in smithymiddleware.InitializeInput, next smithymiddleware.InitializeHandler) (
	out smithymiddleware.InitializeOutput, metadata smithymiddleware.Metadata, err error,
) {
	// The instance metadata client inherits the names of the call that it serves.
	ours := strings.EqualFold(awsmiddleware.GetServiceID(ctx), c.serviceID) && awsmiddleware.GetOperationName(ctx) == c.stack.ID()
	_, sends := c.stack.Finalize.Get(engine.RetryID) // a presigner does not
	if !ours || !sends || engine.WasApplied(c.stack) {
		return next.HandleInitialize(ctx, in)
	}
	return out, metadata, fmt.Errorf("evenkeel: request not sent: this %s client is not paced, because it ignored the config's "+
		"ServiceOptions, as modules from before 2025-08-11 do; upgrade the service's module, call Middleware.Apply "+
		"in an option function of NewFromConfig, or set EVENKEEL_DISABLED=true", c.serviceID)
}
