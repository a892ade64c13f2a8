package sdkshim

import (
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestARetryLoopShowsItsRetryerAndTakesAnother(t *testing.T) {
	first, second, skew := retry.NewStandard(), retry.NewStandard(), new(atomic.Int64)
	stack := middleware.NewStack("test", smithyhttp.NewStackRequest)
	assert.False(t, RetriesWith(stack, first))
	SetRetryer(stack, first)

	loop := retry.NewAttemptMiddleware(first, smithyhttp.RequestCloner, func(a *retry.Attempt) { a.ClientSkew = skew })
	require.NoError(t, stack.Finalize.Add(loop, middleware.After))
	assert.True(t, RetriesWith(stack, first))
	assert.False(t, RetriesWith(stack, second))

	SetRetryer(stack, second)
	assert.True(t, RetriesWith(stack, second))
	assert.Same(t, skew, loop.ClientSkew)
}
