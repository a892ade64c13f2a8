package sdkshim

import (
	"reflect"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

func retryLoop(stack *middleware.Stack) *retry.Attempt {
	step, _ := stack.Finalize.Get((*retry.Attempt).ID(nil))
	loop, _ := step.(*retry.Attempt)
	return loop
}

// RetriesWith tells whether a call's retry loop asks this very retryer, which
// must be a pointer. It is false if the loop does not show its retryer.
func RetriesWith(stack *middleware.Stack, retryer aws.Retryer) bool {
	field := fieldOf(reflect.ValueOf(retryLoop(stack)), "retryer")
	return field.Kind() == reflect.Interface && field.Equal(reflect.ValueOf(retryer))
}

// SetRetryer gives a call's retry loop another retryer, and keeps its settings.
func SetRetryer(stack *middleware.Stack, retryer aws.Retryer) {
	loop := retryLoop(stack)
	if loop == nil {
		return
	}
	changed := retry.NewAttemptMiddleware(retryer, smithyhttp.RequestCloner)
	from, to := reflect.ValueOf(loop).Elem(), reflect.ValueOf(changed).Elem()
	for i := range to.NumField() {
		if to.Field(i).CanSet() {
			to.Field(i).Set(from.Field(i))
		}
	}
	*loop = *changed
}

// HasAPIOption tells whether a client has an option, which must not be a closure.
func (h Hooks) HasAPIOption(option func(*middleware.Stack) error) bool {
	return slices.ContainsFunc(*h.APIOptions, func(other func(*middleware.Stack) error) bool {
		return reflect.ValueOf(other).Pointer() == reflect.ValueOf(option).Pointer()
	})
}
