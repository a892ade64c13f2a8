package main

import (
	"math/rand/v2"
	"time"

	"github.com/evenkeel-go/evenkeel/internal/sim"
)

const smallObject = 16 << 10

var smallGets = s3Job{
	size: smallObject, warmUp: 2000, calls: 16000, callers: 56, healthy: healthy,
	deadline: 10 * time.Second, stopAfter: 19 * time.Second,
}

func healthy(a arrival) sim.S3Fault { return usualDelay(a.dice()) }

func usualDelay(dice *rand.Rand) sim.S3Fault {
	return sim.S3Fault{Delay: healthyLatency(dice.NormFloat64())}
}

func oneToThreeSeconds(dice *rand.Rand) time.Duration { return seconds(1 + 2*dice.Float64()) }

func stragglers(a arrival) sim.S3Fault {
	dice := a.dice()
	fault := usualDelay(dice)
	if dice.Float64() < 0.015 {
		fault.Delay += oneToThreeSeconds(dice)
	}
	return fault
}

func twoSlowAddresses(a arrival) sim.S3Fault {
	dice := a.dice()
	fault := usualDelay(dice)
	if a.busyRank < 2 {
		fault.Delay += oneToThreeSeconds(dice)
	}
	return fault
}

func fourTimesSlower(a arrival) sim.S3Fault { return sim.S3Fault{Delay: 4 * healthy(a).Delay} }

func badBodies(a arrival) sim.S3Fault {
	dice := a.dice()
	fault := usualDelay(dice)
	halfway := int64(smallObject / 2)
	if a.Header.Get("Range") != "" {
		halfway /= 2 // a continuation can fail too
	}
	switch luck := dice.Float64(); {
	case luck < 0.0125:
		fault.Reply = sim.BodyFault{At: halfway, Stall: oneToThreeSeconds(dice)}
	case luck < 0.025:
		fault.Reply = sim.BodyFault{At: halfway, Break: true}
	}
	return fault
}

func latencyScenarios() []scenario {
	puts := smallGets
	puts.size, puts.writes = 4<<10, true
	slowed := smallGets.with(fourTimesSlower)
	slowed.calls, slowed.callers = 4300, 32

	cleanGets, cleanPuts := &baseline{clean, smallGets.measure}, &baseline{clean, puts.measure}
	cpu := metric{label: "CPU a call", format: "%.0f µs", figure: cpuMicros}
	tailColumns := []metric{p50, p99, p999, p99.over(clean), p999.over(clean), extra, cores}
	const gets = "56 callers read objects of 16 KiB. "

	return []scenario{{
		name: "s3-slower", title: "S3 GET, everything four times slower",
		setup:       "32 callers read objects of 16 KiB. After the warm-up, every request takes four times as long.",
		contestants: hedgingContestants, measure: slowed.measure,
		columns: []metric{p50, p99, extra},
		targets: []target{extra.atMost(6)},
		load:    25, headStart: 2 * time.Second,
	}, {
		name: "s3-healthy", title: "S3 GET, healthy",
		setup:       gets + "CPU is that of client and server together.",
		contestants: []contestant{keel, hedgedHTTP, failsafeGo}, baseline: cleanGets, measure: smallGets.measure,
		columns: []metric{p50, p50.over(clean), p999, extra, cpu, cpu.over(clean), cores},
		targets: []target{p50.over(clean).atMost(1.03), extra.atMost(1.5), cpu.over(clean).atMost(1.05).tighter()},
	}, {
		name: "s3-stragglers", title: "S3 GET, 1.5% take seconds",
		setup:       gets + "Any request, a hedge included, may take 1 to 3 s longer.",
		contestants: hedgingContestants, baseline: cleanGets, measure: smallGets.with(stragglers).measure,
		columns: tailColumns,
		targets: []target{p999.over(clean).atMost(1.5), extra.atMost(4), p999.over(clean).atMost(1.35).tighter()},
	}, {
		name: "s3-slow-addresses", title: "S3 GET, two addresses turn slow",
		setup: gets + "The two busiest of 8 addresses take 1 to 3 s longer, and stay in DNS. " +
			"Callers that start together share one look-up, so most connections are to the busiest.",
		contestants: hedgingContestants, baseline: cleanGets, measure: smallGets.with(twoSlowAddresses).measure,
		columns: tailColumns,
		targets: []target{
			p999.over(clean).atMost(1.4), p99.over(clean).atMost(1.15), extra.atMost(3),
			p999.over(clean).atMost(1.2).tighter(), extra.atMost(1.5).tighter(),
		},
	}, {
		name: "s3-bad-bodies", title: "S3 GET, 2.5% of bodies stall or break halfway",
		setup:       gets + "Half of the bad bodies stall for 1 to 3 s, and half break.",
		contestants: hedgingContestants, baseline: cleanGets, measure: smallGets.with(badBodies).measure,
		columns: tailColumns,
		targets: []target{p999.over(clean).atMost(2), extra.atMost(5)},
	}, {
		name: "s3-put-stragglers", title: "S3 PUT, 1.5% take seconds",
		setup: "56 callers write objects of 4 KiB, each key once. Any request may take 1 to 3 s longer. " +
			"Evenkeel has HedgeWrites on. hedgedhttp cannot send a body twice.",
		contestants: hedgingContestants, baseline: cleanPuts, measure: puts.with(stragglers).measure,
		columns: tailColumns,
		targets: []target{p999.over(clean).atMost(1.5), extra.atMost(4)},
	}}
}

func expressScenario() scenario {
	const median, sigma = 2 * time.Millisecond, 0.3
	quick := func(stragglerShare float64) planFunc {
		return func(a arrival) sim.S3Fault {
			dice := a.dice()
			delay := lognormal(median, sigma, dice.NormFloat64())
			if dice.Float64() < stragglerShare {
				delay += seconds(0.02 + 0.04*dice.Float64())
			}
			return sim.S3Fault{Delay: delay}
		}
	}
	j := smallGets
	j.size, j.callers, j.warmUp, j.calls, j.healthy = 4<<10, 6, 1000, 6000, quick(0)
	j.handshake, j.healthyP99 = time.Millisecond, lognormal(median, sigma, zOfP99)+time.Millisecond
	return scenario{
		name: "s3-express", title: "S3 GET from a 2 ms store, 1.5% take 20 to 60 ms longer",
		setup: "6 callers read objects of 4 KiB. evenkeel-1ms has a MinHedgeDelay of 1 ms. " +
			"hedgedhttp's delay is the server's healthy p99, and 1 ms for the way there and back.",
		contestants: []contestant{plainSDK, hedgedHTTP, failsafeGo, keel, quickKeel},
		baseline:    &baseline{clean, j.measure}, measure: j.with(quick(0.015)).measure,
		columns: []metric{p50, p99, p999, p99.over(clean), p999.over(clean), extra, cores},
	}
}

func crawlScenario() scenario {
	const size, fullRate, slowdown = 130 << 20, 90e6, 15
	streaming := func(a arrival) sim.S3Fault {
		fault := healthy(a)
		fault.Reply.Rate = fullRate
		return fault
	}
	// A job this short would often have no crawler if they were left to chance.
	crawling := func(a arrival) sim.S3Fault {
		fault := streaming(a)
		if a.try == 0 && a.object%20 == 5 {
			fault.Reply.At, fault.Reply.RateAfter = size/2, fullRate/slowdown
		}
		return fault
	}
	large := s3Job{size: size, warmUp: 24, calls: 40, callers: 8, deadline: 30 * time.Second, healthy: streaming, faulty: crawling}
	slowest := metric{label: "slowest ÷ median", format: "%.2f×", figure: slowestToMedian}
	bytes := metric{label: "extra bytes", format: "%.2f%%", figure: extraBytes}
	return scenario{
		name: "s3-crawl", title: "S3 GET of 130 MiB, 5% slow to a crawl halfway",
		setup:       "8 callers read at 90 MB/s each. Every 20th download falls to 6 MB/s halfway, and never stops.",
		contestants: hedgingContestants, measure: large.measure,
		columns: []metric{p50, slowest, bytes, cores},
		targets: []target{slowest.atMost(2), bytes.atMost(5)},
	}
}
