// Package evenkeel keeps batch jobs on AWS within their quotas and clear of slow
// requests. One call on an aws.Config does it for the stock SDK clients:
//
//	keel, err := evenkeel.Install(&cfg)
//	tasks := ecs.NewFromConfig(cfg)
//	objects := s3.NewFromConfig(cfg)
//	// ... the job, unchanged ...
//	fmt.Print(keel.Report())
//
// Nothing needs closing. Evenkeel makes no AWS call of its own, needs no further
// IAM permission, and prints nothing.
package evenkeel

import (
	"fmt"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/evenkeel-go/evenkeel/adaptive"
	"github.com/evenkeel-go/evenkeel/apigwclient"
	"github.com/evenkeel-go/evenkeel/ecsclient"
	"github.com/evenkeel-go/evenkeel/internal/engine"
	"github.com/evenkeel-go/evenkeel/internal/settings"
	"github.com/evenkeel-go/evenkeel/middleware"
	"github.com/evenkeel-go/evenkeel/report"
	"github.com/evenkeel-go/evenkeel/s3client"
)

// Options configures [Install]. The defaults suit one process with AWS's default quotas.
type Options struct {
	middleware.Common

	ECS ecsclient.Settings
	S3  s3client.Settings

	// APIGateway.Region starts as the config's region.
	APIGateway apigwclient.Settings
}

// Keel holds the buckets, and what has been learned, for all the clients of the
// configs that it is installed in. It is safe for concurrent use.
type Keel struct {
	engine  *engine.Engine
	ecs     *ecsclient.Middleware
	s3      *s3client.Middleware
	gateway *apigwclient.Middleware
}

// Install covers the clients that are built from cfg from now on. If it is called
// twice on one config, the second replaces the first. On an error, which names
// the setting at fault, cfg is unchanged.
func Install(cfg *aws.Config, optFns ...func(*Options)) (*Keel, error) {
	if cfg == nil {
		return nil, fmt.Errorf("evenkeel: %w", engine.ErrNilConfig)
	}
	k, err := newKeel(cfg.Region, optFns)
	if err != nil {
		return nil, fmt.Errorf("evenkeel: %w", err)
	}
	return k, k.Join(cfg)
}

func newKeel(region string, optFns []func(*Options)) (k *Keel, err error) {
	o := Options{ECS: ecsclient.Settings{Limits: map[string]adaptive.Limit{}}, S3: s3client.Settings{KMSRates: map[string]float64{}}}
	o.APIGateway.Region = region
	k = new(Keel)
	if k.engine, err = engine.New(&o, (*settings.Common)(&o.Common), optFns, func(env settings.Environment) { o.S3.Hedging = env.Hedging }); err != nil {
		return nil, err
	}
	if k.ecs, err = engine.Link[ecsclient.Middleware](engine.NewECS, k.engine, o.ECS); err != nil {
		return nil, err
	}
	if k.s3, err = engine.Link[s3client.Middleware](engine.NewS3, k.engine, o.S3); err != nil {
		return nil, err
	}
	k.gateway, err = engine.Link[apigwclient.Middleware](engine.NewAPIGateway, k.engine, o.APIGateway)
	return k, err
}

// Join installs the keel in another config, such as one for a second region or
// role. Its clients share the buckets and the report.
func (k *Keel) Join(cfg *aws.Config) error {
	if err := engine.Join(cfg, k.Apply); err != nil {
		return fmt.Errorf("evenkeel: %w", err)
	}
	return nil
}

// Apply installs the keel in a service's *Options, and ignores services that it
// does not know. It is for clients that are built without a config:
//
//	s3.New(options, func(o *s3.Options) { keel.Apply(s3.ServiceID, o) })
func (k *Keel) Apply(serviceID string, options any) {
	switch o := options.(type) {
	case *ecs.Options:
		k.ecs.Apply(o)
	case *s3.Options:
		k.s3.Apply(o)
	default:
		k.gateway.Apply(serviceID, options)
	}
}

// NewTransport is [apigwclient.NewTransport] for a transport that shares the
// account's bucket with the keel's others, and appears in its report.
func (k *Keel) NewTransport(base http.RoundTripper, limits apigwclient.Limits, optFns ...func(*apigwclient.TransportOptions)) (*apigwclient.Transport, error) {
	return k.gateway.NewTransport(base, limits, optFns...)
}

// Report returns a snapshot, which prints as a table and marshals to JSON.
func (k *Keel) Report() report.Report {
	return report.Merge(k.engine.ReportExcept(s3.ServiceID), k.s3.Report())
}
