package sdkshim

import (
	"reflect"
	"unsafe"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go/middleware"
)

// callOptions returns the Options of one call, with its own option functions
// applied. The SDK shows them nowhere but in a private field of this step.
func callOptions(stack *middleware.Stack) (options reflect.Value, ok bool) {
	step, _ := stack.Finalize.Get("GetIdentity")
	v := reflect.Indirect(reflect.ValueOf(step))
	if v.Kind() != reflect.Struct || !v.CanAddr() || v.NumField() != 1 || v.Field(0).Kind() != reflect.Struct {
		return options, false
	}
	return v.Field(0), true
}

// HasStockRetryer tells whether a call's retryer is the SDK's own, within any of the SDK's wrappers.
func HasStockRetryer(stack *middleware.Stack) bool {
	options, _ := callOptions(stack)
	for r := fieldOf(options, "Retryer"); r.Kind() == reflect.Interface && !r.IsNil(); r = fieldOf(r.Elem(), "RetryerV2") {
		if t := r.Elem().Type(); t == reflect.TypeFor[*retry.Standard]() || t == reflect.TypeFor[*retry.AdaptiveMode]() {
			return true
		}
	}
	return false
}

// Identity tells apart values that == cannot compare, such as functions. Copies
// of one interface value have the same Identity, which keeps that value alive.
type Identity [2]unsafe.Pointer

// ForgetOutput empties an output before the stack runs again. The SDK fills the same
// one each time, and would leave in it the fields that a later answer omits.
func ForgetOutput(output any) {
	if v := reflect.Indirect(reflect.ValueOf(output)); v.CanSet() {
		v.SetZero()
	}
}

// ForgetChecksum readies a stack for another body. The SDK keeps the checksum of the
// first in private fields of a step, for its retries.
func ForgetChecksum(stack *middleware.Stack) {
	step, _ := stack.Finalize.Get("AWSChecksum:ComputeInputPayloadChecksum")
	used := reflect.Indirect(reflect.ValueOf(step))
	if !used.CanSet() {
		return
	}
	unused := reflect.New(used.Type()).Elem()
	for f, value := range used.Fields() {
		if f.IsExported() {
			unused.FieldByIndex(f.Index).Set(value)
		}
	}
	used.Set(unused)
}
