package sdkshim

import (
	"context"
	"reflect"

	"github.com/aws/smithy-go/middleware"
)

// S3BucketOf returns the S3 bucket that a call names. With a custom endpoint a URL
// does not show which style it is in, and the SDK keeps the name under a private
// key. The tests of both styles in evenkeeltest pin this.
func S3BucketOf(ctx context.Context) string {
	spy := &valueSpy{Context: ctx}
	middleware.GetStackValue(spy, spy)
	for entry := reflect.ValueOf(spy.found); entry.Kind() == reflect.Pointer && !entry.IsNil(); {
		fields := entry.Elem()
		key, value := fields.FieldByName("key"), fields.FieldByName("value")
		if key.Kind() == reflect.Interface && value.Kind() == reflect.Interface && key.Elem().Type().Name() == "bucketKey" {
			return value.Elem().String()
		}
		entry = fields.FieldByName("parent")
	}
	return ""
}

// valueSpy remembers the last value that was looked up in it.
type valueSpy struct {
	context.Context
	found any
}

func (s *valueSpy) Value(key any) any {
	s.found = s.Context.Value(key)
	return s.found
}
