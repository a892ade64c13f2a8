package sdkshim

import (
	"reflect"
	"sync/atomic"
	"unsafe"

	"github.com/aws/aws-sdk-go-v2/aws"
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

// CredentialsReader finds the provider that signs a call. It serves the calls of
// one client, and is safe for concurrent use.
type CredentialsReader struct {
	field atomic.Int32 // the index of Options.Credentials, plus one
}

// Of returns false if the stack does not show its provider.
func (r *CredentialsReader) Of(stack *middleware.Stack) (aws.CredentialsProvider, bool) {
	options, ok := callOptions(stack)
	if !ok {
		return nil, false
	}
	if r.field.Load() == 0 { // a look-up by name allocates
		found, ok := options.Type().FieldByName("Credentials")
		if !ok {
			return nil, false
		}
		r.field.Store(int32(found.Index[0]) + 1)
	}
	i := int(r.field.Load()) - 1
	if i >= options.NumField() || options.Field(i).Type() != reflect.TypeFor[aws.CredentialsProvider]() {
		return nil, false
	}
	return *(*aws.CredentialsProvider)(options.Field(i).Addr().UnsafePointer()), true
}

// Identity tells apart values that == cannot compare, such as functions. Copies
// of one interface value have the same Identity, which keeps that value alive.
type Identity [2]unsafe.Pointer

// IdentityOf returns the Identity of a provider.
func IdentityOf(provider aws.CredentialsProvider) Identity {
	return *(*Identity)(unsafe.Pointer(&provider))
}
