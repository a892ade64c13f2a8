package sdkshim

import (
	"fmt"
	"reflect"

	"github.com/aws/smithy-go/middleware"
)

// routeOptions decide who signs a request, where it goes, and through what.
var routeOptions = []string{
	"Credentials", "HTTPClient", "Region", "BaseEndpoint", "EndpointOptions", "EndpointResolver", "EndpointResolverV2",
}

// RouteOf returns bytes that are equal for two calls in progress only if they have
// the same provider, endpoint, resolver and HTTP client, with each call's own
// options counted. They may hold secrets. It returns false if the stack does not show those.
func RouteOf(stack *middleware.Stack) (route []byte, ok bool) {
	options, ok := callOptions(stack)
	if !ok {
		return nil, false
	}
	for _, name := range routeOptions {
		field := options.FieldByName(name)
		if !field.IsValid() {
			return nil, false
		}
		if described, ok := appendValue(route, field); ok {
			route = described
		} else if field.Kind() == reflect.Interface {
			route = fmt.Appendf(route, "%v;", *(*Identity)(field.Addr().UnsafePointer()))
		} else {
			return nil, false
		}
	}
	return route, true
}

// appendValue describes plain data by its value, so that static credentials made
// anew for each call are equal, and what a pointer leads to by its address. It
// fails on a function, whose captured variables it cannot see.
func appendValue(b []byte, v reflect.Value) (_ []byte, ok bool) {
	switch kind := v.Kind(); {
	case kind == reflect.Func:
		return append(b, "nil;"...), v.IsNil()
	case kind == reflect.Interface && !v.IsNil(), v.Type() == reflect.TypeFor[*string]() && !v.IsNil():
		return appendValue(fmt.Appendf(b, "%v:", v.Elem().Type()), v.Elem())
	case kind == reflect.Pointer, kind == reflect.Map, kind == reflect.Chan, kind == reflect.UnsafePointer:
		return fmt.Appendf(b, "%x;", v.Pointer()), true
	case kind == reflect.Struct:
		return appendParts(b, v.NumField(), v.Field)
	case kind == reflect.Slice, kind == reflect.Array:
		return appendParts(b, v.Len(), v.Index)
	}
	return fmt.Appendf(b, "%#v;", v), true
}

func appendParts(b []byte, n int, part func(int) reflect.Value) (_ []byte, ok bool) {
	b = fmt.Appendf(b, "%d:", n)
	for i := range n {
		if b, ok = appendValue(b, part(i)); !ok {
			return nil, false
		}
	}
	return b, true
}
