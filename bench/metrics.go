package main

import (
	"fmt"
	"slices"
)

// A figure names one number that a trial measures.
type figure string

type figures map[figure]float64

const (
	p50Millis        figure = "p50_ms"
	p99Millis        figure = "p99_ms"
	p999Millis       figure = "p99.9_ms"
	slowestToMedian  figure = "slowest_to_median"
	extraPercent     figure = "extra_requests_percent"
	extraBytes       figure = "extra_bytes_percent"
	cpuMicros        figure = "cpu_us_per_call"
	busyCores        figure = "busy_cores"
	allocsPerCall    figure = "allocations_per_call"
	throttleCount    figure = "throttles"
	throttledPercent figure = "throttled_percent"
	jobSeconds       figure = "job_s"
	timeToLimit      figure = "time_to_limit"
	connectionCount  figure = "connections"
	secondTrySeconds figure = "second_try_s"
	thirdTrySeconds  figure = "third_try_s"
	onNewConnection  figure = "tries_on_new_connection"
	toOtherAddress   figure = "tries_to_other_address"
	afterNewLookup   figure = "tries_after_new_lookup"
	megabytesASecond figure = "mb_per_s"
	heapKiBPerBody   figure = "heap_kib_per_body"
	earlyHeapKiB     figure = "early_heap_kib"
	heapGrowthKiB    figure = "heap_growth_kib"
)

// A metric is a column: a figure, and how rounds of it become one number.
type metric struct {
	label, format string
	figure        figure
	// versus, if set, combines the figure with the baseline's of the same round.
	versus func(own, baseline float64) float64
	// overRounds defaults to the median.
	overRounds func([]float64) float64
}

var (
	p50       = metric{label: "p50", format: "%.1f ms", figure: p50Millis}
	p99       = metric{label: "p99", format: "%.1f ms", figure: p99Millis}
	p999      = metric{label: "p99.9", format: "%.1f ms", figure: p999Millis}
	extra     = metric{label: "extra requests", format: "%.2f%%", figure: extraPercent}
	cores     = metric{label: "busy cores", format: "%.2f", figure: busyCores}
	throttled = metric{label: "throttled", format: "%.2f%%", figure: throttledPercent}
	throttles = metric{label: "throttles, worst round", format: "%.0f", figure: throttleCount, overRounds: slices.Max[[]float64]}
	jobTime   = metric{label: "time", format: "%.1f s", figure: jobSeconds}
	overLimit = metric{label: "time ÷ limit", format: "%.3f×", figure: timeToLimit}
)

// over returns the metric as a multiple of the baseline's.
func (m metric) over(baseline contestant) metric {
	m.label, m.format = fmt.Sprintf("%s ÷ %s", m.label, baseline), "%.3f×"
	m.versus = func(own, baseline float64) float64 { return own / baseline }
	return m
}

// of is false if any round lacks the figure, or there is no round.
func (m metric) of(rounds ...result) (float64, bool) {
	var values []float64
	for _, r := range rounds {
		value, measured := r.Figures[m.figure]
		if measured && m.versus != nil {
			var base float64
			base, measured = r.Baseline[m.figure]
			value = m.versus(value, base)
		}
		if !measured {
			return 0, false
		}
		values = append(values, value)
	}
	switch {
	case len(values) == 0:
		return 0, false
	case m.overRounds != nil:
		return m.overRounds(values), true
	}
	return median(values), true
}

func (m metric) text(rounds []result) string {
	value, measured := m.of(rounds...)
	if !measured {
		return "–"
	}
	lowest, highest := value, value
	for _, r := range rounds {
		own, _ := m.of(r)
		lowest, highest = min(lowest, own), max(highest, own)
	}
	text, from, to := fmt.Sprintf(m.format, value), fmt.Sprintf(m.format, lowest), fmt.Sprintf(m.format, highest)
	if m.overRounds != nil || from == to {
		return text
	}
	return fmt.Sprintf("%s (%s to %s)", text, from, to)
}

// A target is a bound that Evenkeel should keep.
type target struct {
	metric
	bound   float64
	atLeast bool
	// tight marks the harder of a scenario's two sets of targets.
	tight bool
}

func (m metric) atMost(bound float64) target  { return target{metric: m, bound: bound} }
func (m metric) atLeast(bound float64) target { return target{metric: m, bound: bound, atLeast: true} }

func (t target) tighter() target {
	t.tight = true
	return t
}

func (t target) met(rounds []result) bool {
	value, measured := t.of(rounds...)
	if t.atLeast {
		return measured && value >= t.bound
	}
	return measured && value <= t.bound
}

func (t target) String() string {
	sign := "≤"
	if t.atLeast {
		sign = "≥"
	}
	return fmt.Sprintf("%s %s "+t.format, t.label, sign, t.bound)
}
