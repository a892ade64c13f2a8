package sdkshim

import (
	"context"
	"fmt"
	"iter"
	"reflect"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// S3BucketOf returns the S3 bucket that a call names. With a custom endpoint a URL does
// not show which style it is in. The tests of both styles in evenkeeltest pin this.
func S3BucketOf(ctx context.Context) string {
	name, _ := privateValue(ctx, "bucketKey").(string)
	return name
}

var noKeys aws.Credentials

// KeysOf returns the credentials that the SDK has fetched for an attempt. They are
// empty if it is not signed with AWS's keys, and must not be changed.
func KeysOf(ctx context.Context) *aws.Credentials {
	identity := reflect.Indirect(reflect.ValueOf(privateValue(ctx, "identityKey")))
	if identity.Kind() != reflect.Struct || !identity.CanAddr() || identity.NumField() == 0 {
		return &noKeys
	}
	if field := identity.Field(0); field.CanInterface() {
		if keys, ok := reflect.TypeAssert[*aws.Credentials](field.Addr()); ok {
			return keys
		}
	}
	return &noKeys
}

// ForkInterceptors returns what a call shows to its interceptors, a copy of that, and a context
// under which they see the copy. The first two are nil if the call has no interceptors.
func ForkInterceptors(ctx context.Context) (shown, copied *smithyhttp.InterceptorContext, forked context.Context) {
	for key, value := range stackValues(ctx.Value(stackValuesKey)) {
		if shown, ok := value.(*smithyhttp.InterceptorContext); ok {
			copied = new(*shown)
			return shown, copied, middleware.WithStackValue(ctx, key, copied)
		}
	}
	return nil, nil, ctx
}

// KeyBeingRefreshed returns the access key that a credential cache is replacing with
// this call, or "". The call has cleared the cache's values, so they are sought above it.
func KeyBeingRefreshed(ctx context.Context) string {
	for ctx != nil {
		if key, ok := privateValue(ctx, "staleAccessKeyIDKey").(string); ok {
			return key
		}
		parent := fieldOf(reflect.ValueOf(ctx), "Context")
		if !parent.IsValid() || !parent.CanInterface() {
			break
		}
		ctx, _ = reflect.TypeAssert[context.Context](parent)
	}
	return ""
}

// privateValue returns what the SDK keeps in a call's context under a key of this type.
func privateValue(ctx context.Context, keyType string) any {
	for key, value := range stackValues(ctx.Value(stackValuesKey)) {
		if reflect.TypeOf(key).Name() == keyType && strings.HasPrefix(PackageOf(key), "github.com/aws/") {
			return value
		}
	}
	return nil
}

var stackValuesKey = KeyReadBy(func(ctx context.Context) { middleware.GetStackValue(ctx, nil) })

// KeyReadBy returns the private key that a function looks up in an ended context.
func KeyReadBy(read func(context.Context)) any {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	spy := &keySpy{Context: ended}
	read(spy)
	return spy.key
}

type keySpy struct {
	context.Context
	key any
}

func (s *keySpy) Value(key any) any {
	s.key = key
	return nil
}

// stackValue has the layout of the list behind [middleware.WithStackValue].
type stackValue struct {
	key, value any
	parent     *stackValue
}

// stackValuesType is nil if that layout has changed.
var stackValuesType = func() reflect.Type {
	t := reflect.TypeOf(middleware.WithStackValue(context.Background(), keySpy{}, nil).Value(stackValuesKey))
	if t == nil || t.Kind() != reflect.Pointer || t.Elem().Kind() != reflect.Struct {
		return nil
	}
	var fields string
	for field := range t.Elem().Fields() {
		fields += fmt.Sprintf("%s %v;", field.Name, field.Type)
	}
	if fields != fmt.Sprintf("key interface {};value interface {};parent %v;", t) {
		return nil
	}
	return t
}()

func isStackValues(value any) bool { return value != nil && reflect.TypeOf(value) == stackValuesType }

// stackValues yields the newest first.
func stackValues(list any) iter.Seq2[any, any] {
	return func(yield func(key, value any) bool) {
		if !isStackValues(list) {
			return
		}
		entry := (*stackValue)(reflect.ValueOf(list).UnsafePointer())
		for entry != nil && yield(entry.key, entry.value) {
			entry = entry.parent
		}
	}
}
