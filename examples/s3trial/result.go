package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

const (
	// With fewer reads than enoughReads, a tail that looks the same says little.
	enoughReads = 1000
	// A difference counts if it is sureDeviations from chance, and worthFactor in size.
	sureDeviations, worthFactor = 3, 1.2
	// One of hintFactor that may be chance is worth a longer trial.
	hintFactor = 3
	// Past mostThrottled of the reads, waiting and not hedging shapes the latencies.
	mostThrottled = 0.01
	plotWidth     = 50
)

// figures has the latencies of the reads that succeeded or timed out. Requests leaves out Extra: retries, hedges and resumes.
type figures struct {
	P50      float64 `json:"p50_ms"`
	P99      float64 `json:"p99_ms"`
	P999     float64 `json:"p999_ms"`
	Requests int     `json:"requests"`
	Extra    int64   `json:"extra_requests"`
	Failed   int     `json:"failed"`

	sorted    []time.Duration
	throttles int64
	failure   error // the first
}

func newFigures(latencies []time.Duration) figures {
	f := figures{sorted: slices.Sorted(slices.Values(latencies)), Requests: len(latencies)}
	f.P50, f.P99, f.P999 = f.at(50), f.at(99), f.at(99.9)
	return f
}

func (s *side) figures() figures {
	f, report := newFigures(s.latencies), s.keel.Report()
	f.Requests, f.Failed, f.failure = s.reads, s.failed, s.failure
	for _, bucket := range report.Buckets {
		f.throttles += bucket.Throttles
	}
	for _, operation := range report.Operations {
		for _, n := range operation.Retries {
			f.Extra += n
		}
	}
	if report.S3 != nil {
		f.Extra += report.S3.HedgesSent + report.S3.Resumes
	}
	return f
}

// at returns a percentile in milliseconds.
func (f figures) at(percentile float64) float64 {
	rank := int(math.Ceil(percentile * float64(len(f.sorted)) / 100))
	return float64(f.sorted[max(rank, 1)-1].Microseconds()) / 1000
}

type result struct {
	Stock    figures `json:"stock"`
	Evenkeel figures `json:"evenkeel"`
}

// hasLongerTail tells whether a has far more than its half of the slowest reads of both.
func hasLongerTail(a, b figures) bool {
	if a.P99 < worthFactor*b.P99 && a.P999 < worthFactor*b.P999 {
		return false
	}
	both := slices.Sorted(slices.Values(slices.Concat(a.sorted, b.sorted)))
	for slowest := 10; slowest <= len(both)/10; slowest *= 2 {
		from := func(f figures) float64 {
			i, _ := slices.BinarySearch(f.sorted, both[len(both)-slowest])
			return float64(len(f.sorted) - i)
		}
		if exceedsChance(from(a), from(b)) {
			return true
		}
	}
	return false
}

// exceedsChance compares two counts that would be alike if the sides were.
func exceedsChance(a, b float64) bool { return a > b && a-b >= sureDeviations*math.Sqrt(a+b) }

func (r result) verdict() string {
	change := fmt.Sprintf("p99.9 goes from %.1f ms to %.1f ms, for %.1f%% more requests",
		r.Stock.P999, r.Evenkeel.P999, 100*float64(r.Evenkeel.Extra-r.Stock.Extra)/float64(r.Stock.Requests))
	more := fmt.Sprintf("try -requests %d", min(max(4*r.Stock.Requests, enoughReads), maxRequests))
	switch {
	case exceedsChance(float64(r.Evenkeel.Failed), float64(r.Stock.Failed)):
		return "No gain can be claimed: more reads failed with Evenkeel than without."
	case float64(r.Stock.throttles+r.Evenkeel.throttles) > 2*mostThrottled*float64(r.Stock.Requests):
		return "S3 throttled this trial, so it says nothing of hedging: try a quieter prefix or time."
	case hasLongerTail(r.Stock, r.Evenkeel):
		return "Hedging helps here: " + change + "."
	case exceedsChance(float64(r.Stock.Failed), float64(r.Evenkeel.Failed)): // a read that is rescued is slow, and one that fails has no latency
		return fmt.Sprintf("Evenkeel helps here: %d reads failed without it, and %d with it.", r.Stock.Failed, r.Evenkeel.Failed)
	case hasLongerTail(r.Evenkeel, r.Stock):
		return "Hedging does harm here: " + change + "."
	case r.Stock.Requests < enoughReads:
		return "Too few requests to tell: " + more + "."
	case len(r.Stock.sorted) < enoughReads:
		return fmt.Sprintf("Too few requests to tell, since %d of them failed: %s.", r.Stock.Failed, more)
	case r.Stock.P999 >= hintFactor*r.Evenkeel.P999:
		return "Too few requests to tell: " + change + ", but so few reads were slow that it may be chance; " + more + "."
	}
	return "There is no gain here: the two tails differ by little, or by no more than chance."
}

func (r result) String() string {
	var text strings.Builder
	percentiles := []float64{50, 90, 99, 99.9, 100}
	fmt.Fprintf(&text, "%-15s %12s %12s\n", "", "stock SDK", "Evenkeel")
	for _, p := range percentiles {
		fmt.Fprintf(&text, "%-15s %9.1f ms %9.1f ms\n", fmt.Sprint("p", p), r.Stock.at(p), r.Evenkeel.at(p))
	}
	fmt.Fprintf(&text, "%-15s %12d %12d\n", "extra requests", r.Stock.Extra, r.Evenkeel.Extra)
	fmt.Fprintf(&text, "%-15s %12d %12d\n", "failed", r.Stock.Failed, r.Evenkeel.Failed)
	if failure := cmp.Or(r.Evenkeel.failure, r.Stock.failure); failure != nil {
		fmt.Fprintf(&text, "One failure: %q\n", failure)
	}
	text.WriteString("\n")

	longest := max(r.Stock.at(100), r.Evenkeel.at(100), 1)
	bar := func(ms float64) string { return strings.Repeat("█", 1+int(ms/longest*plotWidth)) }
	for _, p := range percentiles {
		fmt.Fprintf(&text, "%-6s stock    %s\n       Evenkeel %s\n", fmt.Sprint("p", p), bar(r.Stock.at(p)), bar(r.Evenkeel.at(p)))
	}
	return text.String() + "\n" + r.verdict() + "\n"
}
