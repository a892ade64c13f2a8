package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/evenkeel-go/evenkeel/internal/sim"
)

// A fit to published latencies of small GETs: 96% are usual, 3.9% come from a
// slower lognormal, and 0.1% from a Pareto tail.
const (
	slowShare, outlierShare    = 0.04, 0.001
	slowMedian, slowSigma      = 80 * time.Millisecond, 0.45
	outlierFloor, outlierAlpha = 200 * time.Millisecond, 1.8
	// outlierCap keeps the rare huge draw inside a call's deadline.
	outlierCap = 5 * time.Second
)

// fitted draws a latency that is from the fit's slow part with the given chance.
func fitted(dice *rand.Rand, chanceOfSlow float64) (d time.Duration, slow bool) {
	z, luck, kind := dice.NormFloat64(), dice.Float64(), dice.Float64()
	switch {
	case luck >= chanceOfSlow:
		return healthyLatency(z), false
	case kind >= outlierShare/slowShare:
		return lognormal(slowMedian, slowSigma, z), true
	}
	return min(seconds(outlierFloor.Seconds()*math.Pow(1-dice.Float64(), -1/outlierAlpha)), outlierCap), true
}

func slowRequests(a arrival) sim.S3Fault {
	d, _ := fitted(a.dice(), slowShare)
	return sim.S3Fault{Delay: d}
}

func slowAddress(a arrival) sim.S3Fault {
	chance := 0.0
	if a.Conn.Addr.As4()[3] == 1 {
		chance = slowShare * addresses
	}
	d, _ := fitted(a.dice(), chance)
	return sim.S3Fault{Delay: d}
}

func slowObjects(a arrival) sim.S3Fault {
	first := a
	first.try = 0
	if d, slow := fitted(first.dice(), slowShare); slow {
		return sim.S3Fault{Delay: d}
	}
	return healthy(a)
}

func sweepScenarios() (all []scenario) {
	owners := []struct {
		name, setup string
		plan        planFunc
	}{
		{"request", "Every try draws afresh.", slowRequests},
		{"address", "One of the 8 addresses has all the slow draws: 32% of its requests.", slowAddress},
		{"object", "A slow object is as slow on every try, so no hedge can help.", slowObjects},
	}
	for _, owner := range owners {
		for _, handshake := range []time.Duration{2 * time.Millisecond, 10 * time.Millisecond, 50 * time.Millisecond} {
			j := smallGets
			j.warmUp, j.calls, j.handshake, j.healthy = 1500, 6000, handshake, owner.plan
			j.stagger = 2 * time.Millisecond
			all = append(all, scenario{
				name:        fmt.Sprintf("sweep-%s-%s", owner.name, handshake),
				title:       fmt.Sprintf("S3 GET, slowness belongs to the %s, handshake of %s", owner.name, handshake),
				setup:       "56 callers, and latencies fitted to published ones, of which 4% are slow. " + owner.setup,
				contestants: []contestant{keel}, baseline: &baseline{plainSDK, j.measure}, measure: j.measure,
				columns: []metric{p50, p99, p50.over(plainSDK), p99.over(plainSDK), extra, cores},
				targets: []target{p99.over(plainSDK).atMost(1.05), p50.over(plainSDK).atMost(1.03)},
			})
		}
	}
	return all
}
