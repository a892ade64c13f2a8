package main

import (
	"context"
	"net/url"
	"time"

	"github.com/evenkeel-go/evenkeel/internal/sim"
	"github.com/evenkeel-go/evenkeel/internal/sim/loopback"
)

const batches, batchSize = 30, 64

func batchScenario() scenario {
	connections := metric{label: "connections opened", format: "%.0f", figure: connectionCount}
	return scenario{
		name: "s3-batches", title: "S3 GET in batches, with the SDK's default HTTP client",
		setup: "30 batches of 64 GETs, each begun when the last has ended. The config has no HTTP client, " +
			"so the server has plain HTTP and one address.",
		contestants: hedgingContestants, measure: measureBatches,
		columns: []metric{connections, extra, jobTime},
		targets: []target{connections.atMost(130)},
	}
}

func measureBatches(ctx context.Context, t trial) (outcome, error) {
	store, contents, latency := sim.NewS3Store(), newObjects(smallObject), healthyLatencies(t.seed)
	for n := range batchSize {
		store.Put(bucketName, objectKey(n), contents.content(n))
	}
	faults := sim.NewS3Faults(store, func(sim.S3Request) sim.S3Fault { return sim.S3Fault{Delay: latency()} })
	srv, err := loopback.Serve(faults, sim.ServerOptions{PlainHTTP: true, Handshake: usualHandshake})
	if err != nil {
		return outcome{}, err
	}
	defer srv.Close()
	named, err := url.Parse(srv.URL)
	if err != nil {
		return outcome{}, err
	}
	cfg := srv.Config()
	cfg.HTTPClient, cfg.BaseEndpoint = nil, new("http://127.0.0.1:"+named.Port())
	client, err := newS3Client(t.contestant, cfg, contents, clientSettings{})
	if err != nil {
		return outcome{}, err
	}

	var o outcome
	start := time.Now()
	for range t.calls(batches) {
		o.add(job{calls: batchSize, callers: batchSize, deadline: smallGets.deadline}.run(ctx, client.get).tally)
	}
	o.Figures = figures{
		connectionCount: float64(srv.Dials()), jobSeconds: time.Since(start).Seconds(),
		extraPercent: percent(faults.Requests()-o.Calls, o.Calls),
	}
	return o, nil
}
