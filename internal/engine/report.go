package engine

import (
	"time"

	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/evenkeel-go/evenkeel/report"
)

type note struct{ service, text string }

// Note records a fallback for the report, and logs it once. The text must come
// from a fixed set.
func (s Service) Note(text string) {
	if _, seen := s.notes.LoadOrStore(note{s.ID, text}, nil); !seen {
		s.Settings.Logger.Warn("evenkeel: fallback", "service", s.ID, "note", text)
	}
}

// Report returns the service's part of the report.
func (s Service) Report() report.Report {
	return s.report(func(service string) bool { return service == s.ID })
}

// ReportExcept returns the report of every service but one.
func (e *Engine) ReportExcept(serviceID string) report.Report {
	return e.report(func(service string) bool { return service != serviceID })
}

func (e *Engine) report(wanted func(service string) bool) report.Report {
	out := report.Report{Elapsed: time.Since(e.started)}
	for id, b := range e.snapshot() {
		if wanted(id.Service) {
			out.Buckets = append(out.Buckets, b.Row())
		}
	}
	for id, op := range e.operations.Snapshot() {
		if wanted(id.service) {
			out.Operations = append(out.Operations, op.row())
		}
	}
	for key, l := range e.losses.Range {
		if id := key.(lossID); wanted(id.service) {
			out.Losses = append(out.Losses, l.(*loss).row(id))
		}
	}
	for key := range e.notes.Range {
		if n := key.(note); wanted(n.service) {
			out.Notes = append(out.Notes, n.text)
		}
	}
	if e.Settings.Observe {
		out.Notes = append(out.Notes, noteObserving)
	} else if e.Settings.Disabled {
		out.Notes = append(out.Notes, "Evenkeel is switched off, by EVENKEEL_DISABLED or the Disabled option.")
	}
	return report.Merge(out)
}

// Row returns the token bucket's row in the report.
func (b *Bucket) Row() report.Bucket {
	stats := b.Stats()
	stats.Throttles += b.observedThrottles.Load()
	_, documented := b.Quota.In(b.ID.Region)
	return report.Bucket{
		Service: b.ID.Service, Account: b.ID.Account, Region: b.ID.Region, Name: b.Quota.Name, Owner: b.ID.Owner,
		Calls: stats.Attempts, Throttles: stats.Throttles, Waited: stats.Waited, Blocked: stats.Blocked,
		MergedCalls: b.MergedCalls.Load(), MergedRequests: b.MergedRequests.Load(),
		DocumentedRate: documented, CurrentRate: stats.Rate, LowestRate: stats.LowestRate,
		QuotaService: b.Quota.QuotaService, RateQuotaCode: b.Quota.RateCode, BurstQuotaCode: b.Quota.BurstCode,
		MissedDeadlines: b.missedDeadlines.Load(), Advice: b.advice(stats),
	}
}

// ReportOf returns the report behind a stock client's APIOptions. It is empty if
// Evenkeel is not installed there.
func ReportOf(apiOptions []func(*middleware.Stack) error) report.Report {
	stack := middleware.NewStack("report", smithyhttp.NewStackRequest)
	for _, fn := range apiOptions {
		_ = fn(stack) // the user's options may miss their anchors on an empty stack
	}
	if client := ClientOf(stack); client != nil {
		return client.Reporter()
	}
	return report.Merge()
}

// ClientOf returns nil unless Evenkeel paces the call.
func ClientOf(stack *middleware.Stack) *Client {
	found, _ := stack.Initialize.Get(stepID)
	if step, ok := found.(*Step); ok {
		return step.client
	}
	return nil
}
