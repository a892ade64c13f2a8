package s3client

import (
	"cmp"
	"net"
	"net/http"
	"net/url"
	"sync"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/evenkeel-go/evenkeel/internal/bounded"
	"github.com/evenkeel-go/evenkeel/internal/fresh"
	"github.com/evenkeel-go/evenkeel/internal/sdkshim"
)

const notFreshNote = "An S3 client has an HTTP client that Evenkeel cannot copy, so its hedges and retries " +
	"use pooled connections. Set the FreshHTTPClient option to give them fresh ones."

// connections makes the fresh connections of one SDK client. The client's own
// HTTPClient is never replaced: other code depends on its type.
type connections struct {
	httpClient *s3.HTTPClient // read late, to see the user's later options
	template   func() *fresh.Template
	hosts      *bounded.Map[origin, *fresh.Host]
}

type origin struct{ scheme, host string }

func newConnections(httpClient *s3.HTTPClient, byName bool) *connections {
	return &connections{
		httpClient: httpClient,
		template:   sync.OnceValue(func() *fresh.Template { return templateOf(*httpClient, byName) }),
		hosts:      bounded.NewMap[origin, *fresh.Host](mostEndpoints),
	}
}

// known returns the URL's host if it has needed a fresh connection, or else nil.
func (c *connections) known(u *url.URL) *fresh.Host {
	host, _ := c.hosts.Find(origin{u.Scheme, u.Host})
	return host
}

// host returns nil if the HTTP client cannot be copied.
func (c *connections) host(u *url.URL) *fresh.Host {
	template := c.template()
	if template == nil {
		return nil
	}
	return c.hosts.Get(origin{u.Scheme, u.Host}, func() *fresh.Host { return fresh.NewHost(template, u) })
}

// templateOf returns nil for a client whose insides cannot be seen.
func templateOf(client s3.HTTPClient, byName bool) *fresh.Template {
	t := &fresh.Template{ByName: byName}
	var resolver *net.Resolver
	switch client := client.(type) {
	case *awshttp.BuildableClient:
		frozen, ok := client.Freeze().(*http.Client)
		if !ok {
			return nil
		}
		t.Client, t.Transport, resolver = *frozen, client.GetTransport(), client.GetDialer().Resolver
		t.ReadTimeout, _ = client.GetReadTimeout()
	case *http.Client:
		t.Client = *client
		if t.Transport, _ = cmp.Or(client.Transport, http.DefaultTransport).(*http.Transport); t.Transport == nil {
			return nil
		}
	default:
		return nil
	}

	t.Resolver = sdkshim.ResolverOf(t.Transport, resolver)
	return t
}
