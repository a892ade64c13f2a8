// Package ecsclient keeps the stock ECS client within ECS's API quotas.
//
// Each of ECS's categories of operations has one token bucket for each account
// and region. A ThrottlingException slows its own category, and the call waits
// and tries again. An operation that AWS puts in no category has no limit until
// it is throttled. A RunTask on Fargate also pays Fargate's own buckets.
//
// Reads that wait for tokens are merged: a hundred calls of DescribeTasks for one
// task each leave in one request, and each caller gets its own answer.
//
// For batch jobs, [RunTasks] launches any number of tasks once each and waits
// for them, and a [Waiter] waits for tasks that were launched elsewhere.
package ecsclient

import (
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"

	"github.com/evenkeel-go/evenkeel/ecsclient/internal/merge"
	"github.com/evenkeel-go/evenkeel/internal/bounded"
	"github.com/evenkeel-go/evenkeel/internal/engine"
	"github.com/evenkeel-go/evenkeel/internal/quota"
	"github.com/evenkeel-go/evenkeel/internal/settings"
	"github.com/evenkeel-go/evenkeel/middleware"
	"github.com/evenkeel-go/evenkeel/report"
)

// Settings holds the options that are particular to ECS.
type Settings struct {
	// DisableMerging gives every call a request of its own. EVENKEEL_MERGING=off
	// sets it. For single calls see [WithoutMerging].
	DisableMerging bool
}

// Options configures [New] and [NewMiddleware].
type Options struct {
	middleware.Common
	Settings
}

// New returns a stock ECS client with buckets of its own. To share buckets
// between clients, use [NewMiddleware] or evenkeel.Install.
func New(cfg aws.Config, optFns ...func(*Options)) (*ecs.Client, error) {
	m, err := NewMiddleware(optFns...)
	if err != nil {
		return nil, err
	}
	return ecs.NewFromConfig(cfg, m.Apply), nil
}

// Report returns a snapshot of the buckets that a client uses. It is empty for
// a client without Evenkeel.
func Report(client *ecs.Client) report.Report {
	if client == nil {
		return report.Merge()
	}
	return engine.ReportOf(client.Options().APIOptions)
}

// Middleware holds the buckets that any number of ECS clients share. It is safe
// for concurrent use and needs no closing.
type Middleware struct {
	service      engine.Service
	table        *quota.Table
	merger       *merge.Merger // nil if merging is off
	defaultMixes *bounded.Map[resourceKey, *defaultMix]
	families     *bounded.Map[resourceKey, familyTurn]
	shortages    *bounded.Map[launchKey, *shortageTime]
}

// NewMiddleware returns an error that names the setting that is out of range.
func NewMiddleware(optFns ...func(*Options)) (*Middleware, error) {
	var o Options
	e, err := engine.New(&o, &o.Common, optFns, func(env settings.Environment) { o.DisableMerging = env.DisableMerging })
	if err != nil {
		return nil, fmt.Errorf("ecsclient: %w", err)
	}
	m := &Middleware{
		service: e.Service(ecs.ServiceID), table: quota.Of(ecs.ServiceID),
		defaultMixes: bounded.NewMap[resourceKey, *defaultMix](maxResources),
		families:     bounded.NewMap[resourceKey, familyTurn](maxResources),
		shortages:    bounded.NewMap[launchKey, *shortageTime](maxResources),
	}
	if !o.DisableMerging && !e.Settings.Observe {
		m.merger = merge.New(e)
	}
	return m, nil
}

// Report returns a snapshot of the buckets in use.
func (m *Middleware) Report() report.Report { return m.service.Report() }
