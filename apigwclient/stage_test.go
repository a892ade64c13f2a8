package apigwclient_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel/apigwclient"
)

func TestAStageGoesByItsAPIsRegion(t *testing.T) {
	limits := apigwclient.Limits{Default: apigwclient.RouteLimit{Burst: new(5000)}} // its rate is the account's
	for _, c := range []struct {
		caller, api string
		rate        float64
		notes       int
	}{{"af-south-1", "us-east-1", 10_000, 0}, {"us-east-1", "af-south-1", 2500, 1}} {
		m, err := apigwclient.NewMiddleware(func(o *apigwclient.Options) { o.Region = c.caller })
		require.NoError(t, err)
		transport, err := m.NewTransport(openGateway().Transport(), limits)
		require.NoError(t, err)
		succeed(t, transport, "GET", "https://a1b2c3.execute-api."+c.api+".amazonaws.com/pets")

		report := transport.Report()
		require.Len(t, report.Buckets, 2)
		for _, bucket := range report.Buckets {
			assert.Equal(t, c.rate, bucket.DocumentedRate, bucket.Name)
		}
		assert.Len(t, report.Notes, c.notes)

		_, err = m.NewTransport(nil, limits, func(o *apigwclient.TransportOptions) { o.Region = c.api })
		assert.Equal(t, c.notes > 0, err != nil, "with a region of its own: %v", err)
	}
}
