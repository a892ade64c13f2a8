package s3client_test

import (
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel"
	"github.com/evenkeel-go/evenkeel/internal/sim"
	"github.com/evenkeel-go/evenkeel/s3client"
)

func TestOnlyTheSDKsOwnPoolIsWidened(t *testing.T) {
	idleLimits := func(client *s3.Client) []int {
		tr := client.Options().HTTPClient.(*awshttp.BuildableClient).GetTransport()
		return []int{tr.MaxIdleConnsPerHost, tr.MaxIdleConns}
	}
	installed := func(cfg aws.Config, optFns ...func(*evenkeel.Options)) aws.Config {
		_, err := evenkeel.Install(&cfg, optFns...)
		require.NoError(t, err)
		return cfg
	}
	for _, mode := range []aws.DefaultsMode{"", aws.DefaultsModeLegacy, aws.DefaultsModeStandard} {
		cfg := aws.Config{DefaultsMode: mode}
		alone, err := s3client.New(cfg)
		require.NoError(t, err)
		assert.Equal(t, []int{512, 512}, idleLimits(alone))
		assert.Equal(t, []int{512, 512}, idleLimits(s3.NewFromConfig(installed(cfg))))
		assert.Equal(t, []int{10, 100}, idleLimits(s3.NewFromConfig(installed(cfg, func(o *evenkeel.Options) { o.Disabled = true }))))
	}

	own := awshttp.NewBuildableClient()
	assert.Same(t, own, s3.NewFromConfig(installed(aws.Config{HTTPClient: own})).Options().HTTPClient)
	later := installed(aws.Config{})
	later.HTTPClient = own.WithTransportOptions(func(tr *http.Transport) { tr.Proxy = nil })
	assert.Same(t, later.HTTPClient, s3.NewFromConfig(later).Options().HTTPClient)
}

func TestReportSaysWhyAPoolKeepsDialling(t *testing.T) {
	const batch = 32
	for want, edit := range map[string]func(*http.Transport) http.RoundTripper{
		"keeps 10 idle":     func(tr *http.Transport) http.RoundTripper { return tr },
		"DisableKeepAlives": func(tr *http.Transport) http.RoundTripper { tr.DisableKeepAlives = true; return tr },
		"probably":          s3client.NewTransport,
		"":                  func(tr *http.Transport) http.RoundTripper { tr.MaxIdleConnsPerHost = batch; return tr },
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRigOn(t, sim.ServerOptions{PlainHTTP: true})
			cfg := r.server.Config()
			cfg.HTTPClient = &http.Client{Transport: edit(r.server.HTTPClient().GetTransport())}
			r.connect(t, cfg)
			r.seed("k", kib)
			r.setPlan(always(sim.S3Fault{Delay: usualLatency}))
			for range 10 {
				r.getJob(t, batch, batch, "k")
			}
			if notes := r.middleware.Report().Notes; want == "" {
				assert.Empty(t, notes)
			} else if assert.Len(t, notes, 1) {
				assert.Contains(t, notes[0], want)
			}
		})
	}
}
