package sdkshim

import (
	"cmp"
	"net"
	"net/http"
	"reflect"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// HandlerBehind returns the SDK's handler behind the last step of Deserialize,
// and whether that sends through client, rather than one given for a single call.
func HandlerBehind(next middleware.DeserializeHandler, client aws.HTTPClient) (handler smithyhttp.ClientHandler, usesClient bool) {
	field := fieldOf(reflect.ValueOf(next), "Next")
	if !field.IsValid() {
		return handler, false
	}
	handler, ok := reflect.TypeAssert[smithyhttp.ClientHandler](field)
	used, want := reflect.ValueOf(handler).FieldByName("client"), reflect.ValueOf(client)
	if !ok || used.Kind() != reflect.Interface || !want.IsValid() {
		return handler, false
	}
	used = used.Elem()
	return handler, used.IsValid() && used.Type() == want.Type() && (want.Kind() != reflect.Pointer || used.Pointer() == want.Pointer())
}

// ResolverOf returns the resolver behind a transport's dialer. It returns nil
// unless the dial function is one of the SDK's own: any other may hide a
// resolver, or route by name. configured is the resolver in the SDK's options.
func ResolverOf(t *http.Transport, configured *net.Resolver) func() *net.Resolver {
	// Functions cannot be compared, but the addresses of their code can.
	switch reflect.ValueOf(t.DialContext).Pointer() {
	case reflect.ValueOf(awshttp.NewBuildableClient().GetTransport().DialContext).Pointer():
		return func() *net.Resolver { return net.DefaultResolver }
	case reflect.ValueOf(new(net.Dialer).DialContext).Pointer():
		if configured != nil {
			return func() *net.Resolver { return configured }
		}
	}
	return nil
}

// BucketAndKey reads the input of any S3 operation. A listing's key is its prefix.
func BucketAndKey(input any) (bucket, key string) {
	text := func(name string) string {
		if field := reflect.Indirect(fieldOf(reflect.ValueOf(input), name)); field.Kind() == reflect.String {
			return field.String()
		}
		return ""
	}
	return text("Bucket"), cmp.Or(text("Key"), text("Prefix"))
}
