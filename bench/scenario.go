package main

import (
	"context"
	"math"
	"slices"
	"time"
)

type contestant string

const (
	clean               contestant = "clean"
	plainSDK            contestant = "sdk"
	plainHTTP           contestant = "net-http"
	adaptiveMode        contestant = "adaptive"
	adaptivePerCategory contestant = "adaptive-per-category"
	xTime               contestant = "x-time"
	hedgedHTTP          contestant = "hedgedhttp"
	failsafeGo          contestant = "failsafe"
	keel                contestant = "evenkeel"
	quickKeel           contestant = "evenkeel-1ms"
)

// allContestants is the order of tables and of colours.
var allContestants = []contestant{
	clean, plainSDK, plainHTTP, adaptiveMode, adaptivePerCategory, xTime, hedgedHTTP, failsafeGo, keel, quickKeel,
}

// wholeMachine is the load of a run that has the machine to itself.
const wholeMachine = 100

// A scenario is one table of the report.
type scenario struct {
	name, title string
	// setup tells the report's reader what the server and the job do.
	setup       string
	contestants []contestant
	columns     []metric
	targets     []target
	measure     measureFunc
	// baseline, if set, is what relative metrics compare with.
	baseline *baseline
	// oneRound is for a long run whose figures do not depend on timing.
	oneRound bool

	// load is a run's share of the machine, in percent. Zero means all of it.
	load int64
	// headStart is how long a run's costly start lasts. No other starts meanwhile.
	headStart time.Duration
}

type measureFunc func(context.Context, trial) (outcome, error)

// A baseline is the plain SDK, measured once a round for all the scenarios that
// point to it.
type baseline struct {
	label   contestant
	measure measureFunc
}

// A trial is one contestant's turn in one round.
type trial struct {
	contestant contestant
	// seed is the same for all the contestants of a round.
	seed   uint64
	scale  float64
	valkey string
}

func (t trial) calls(n int) int { return int(math.Ceil(float64(n) * t.scale)) }

// warmUp shrinks for smoke tests, but does not grow with the job.
func (t trial) warmUp(n int) int { return min(n, t.calls(n)) }

func (t trial) duration(d time.Duration) time.Duration { return time.Duration(float64(d) * t.scale) }

// An outcome is what one trial measured.
type outcome struct {
	tally
	Figures figures
	Tail    []point `json:",omitempty"`
	// Admitted and Limit are calls a second, over time.
	Admitted []point `json:",omitempty"`
	Limit    []point `json:",omitempty"`
}

type point struct{ X, Y float64 }

func targetScenarios() []scenario {
	return slices.Concat(
		ecsScenarios(), []scenario{mergingScenario()}, fleetScenarios(),
		[]scenario{gatewayScenario(), hangScenario(), slowDownScenario()},
		latencyScenarios(),
		[]scenario{expressScenario(), batchScenario(), crawlScenario()},
		costScenarios(),
	)
}
