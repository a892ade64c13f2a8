package main

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"runtime"
	"strconv"
	"time"

	"github.com/evenkeel-go/evenkeel/internal/sim"
)

func costScenarios() []scenario {
	allocations := metric{label: "allocations a call", format: "%.0f", figure: allocsPerCall}
	throughput := metric{label: "throughput", format: "%.0f MB/s", figure: megabytesASecond}
	heap := metric{label: "heap for each body", format: "%.0f KiB", figure: heapKiBPerBody}
	extraHeap := heap
	extraHeap.label, extraHeap.versus = "extra heap for each body", func(own, base float64) float64 { return own - base }
	early := metric{label: "heap after a tenth", format: "%.0f KiB", figure: earlyHeapKiB}
	growth := metric{label: "growth from then on", format: "%.0f KiB", figure: heapGrowthKiB}
	downloads := s3Job{size: 64 << 20, warmUp: 4, calls: 32, callers: 1, deadline: time.Minute, healthy: unhindered}
	measureDownloads := func(ctx context.Context, t trial) (outcome, error) {
		o, err := downloads.measure(ctx, t)
		o.Tail = nil // too few calls to plot
		return o, err
	}

	return []scenario{{
		name: "s3-allocations", title: "S3 GET, healthy: the client's allocations",
		setup:       "56 callers read objects of 16 KiB, in a process apart from the server.",
		contestants: []contestant{keel, hedgedHTTP, failsafeGo},
		baseline:    &baseline{plainSDK, measureAllocations}, measure: measureAllocations,
		columns: []metric{allocations, allocations.over(plainSDK)},
		targets: []target{allocations.over(plainSDK).atMost(1.10)},
	}, {
		name: "s3-throughput", title: "S3 GET, healthy download throughput",
		setup:       "one caller reads objects of 64 MiB from a server with no delay and no rate limit.",
		contestants: []contestant{keel},
		baseline:    &baseline{plainSDK, measureDownloads}, measure: measureDownloads,
		columns: []metric{throughput, throughput.over(plainSDK)},
		targets: []target{throughput.over(plainSDK).atLeast(0.97)},
	}, {
		name: "s3-open-bodies", title: "S3 GET, heap for each open body",
		setup:       "16 bodies of 32 MiB are read halfway and left open. The heap includes the server's side of each connection.",
		contestants: []contestant{keel},
		baseline:    &baseline{plainSDK, measureOpenBodies}, measure: measureOpenBodies,
		columns: []metric{heap, extraHeap},
		targets: []target{extraHeap.atMost(1024)},
	}, {
		name: "s3-prefixes", title: "S3 GET, heap after a million distinct prefixes",
		setup:       "every key has a prefix of its own, and an HTTP client without sockets answers at once. Flat is taken as 1 MiB.",
		contestants: []contestant{keel}, measure: measurePrefixes, oneRound: true,
		columns: []metric{early, growth, jobTime},
		targets: []target{growth.atMost(1024)},
	}}
}

func unhindered(arrival) sim.S3Fault { return sim.S3Fault{} }

type allocationWork struct {
	Endpoint      endpoint
	Contestant    contestant
	WarmUp, Calls int
}

func measureAllocations(ctx context.Context, t trial) (outcome, error) {
	j := smallGets
	j.calls = 2500
	r, err := j.scaled(t).newRig(ctx, t)
	if err != nil {
		return outcome{}, err
	}
	defer r.Close()
	var team crew
	defer team.dismiss()
	w := allocationWork{Endpoint: r.endpoint, Contestant: t.contestant, WarmUp: r.warmUp, Calls: r.calls}
	if err := team.addProcess(ctx, assignment{Allocations: &w}, nil); err != nil {
		return outcome{}, err
	}
	outcomes, err := team.run(ctx)
	return outcomes[0], err
}

func (w allocationWork) prepare() (workFunc, error) {
	client, err := newS3Client(w.Contestant, w.Endpoint.config(), newObjects(smallGets.size), clientSettings{})
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) outcome {
		j := job{calls: w.WarmUp, callers: smallGets.callers, deadline: smallGets.deadline}
		warmed := j.run(ctx, client.get)
		j.first, j.calls = w.WarmUp, w.Calls
		before := memory().Mallocs
		t := j.run(ctx, client.get)
		allocated := memory().Mallocs - before
		t.addErrors(warmed.tally)
		return outcome{tally: t.tally, Figures: figures{allocsPerCall: float64(allocated) / float64(w.Calls)}}
	}, nil
}

func measureOpenBodies(ctx context.Context, t trial) (outcome, error) {
	const size, count, readAheadTime = 32 << 20, 16, 300 * time.Millisecond
	r, err := s3Job{size: size, calls: count, healthy: unhindered}.newRig(ctx, t)
	if err != nil {
		return outcome{}, err
	}
	defer r.Close()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()

	var calls tally
	bodies := map[int]io.Reader{}
	before := liveHeapKiB()
	for n := range count {
		body, err := r.client.open(ctx, objectKey(n))
		if err == nil {
			defer body.Close()
			err = checkBody(io.LimitReader(body, size/2), r.objects.content(n)[:size/2])
		}
		if err != nil {
			calls.record(err)
			continue
		}
		bodies[n] = body
	}
	time.Sleep(readAheadTime)
	held := liveHeapKiB() - before
	for n, body := range bodies {
		calls.record(checkBody(body, r.objects.content(n)[size/2:]))
	}
	return outcome{tally: calls, Figures: figures{heapKiBPerBody: held / count}}, nil
}

// echoingS3 answers every request with its path.
type echoingS3 struct{}

func (echoingS3) Do(r *http.Request) (*http.Response, error) {
	return &http.Response{
		StatusCode: http.StatusOK, Request: r, ContentLength: int64(len(r.URL.Path)),
		Header: http.Header{"Etag": {`"1"`}, "Content-Length": {strconv.Itoa(len(r.URL.Path))}},
		Body:   io.NopCloser(bytes.NewBufferString(r.URL.Path)),
	}, nil
}

func measurePrefixes(ctx context.Context, t trial) (outcome, error) {
	cfg := sim.HandlerConfig(nil)
	cfg.HTTPClient = echoingS3{}
	client, err := newS3Client(t.contestant, cfg, objects{}, clientSettings{})
	if err != nil {
		return outcome{}, err
	}
	get := func(ctx context.Context, n int) error {
		key := strconv.Itoa(n) + "/part"
		return client.read(ctx, key, []byte("/"+bucketName+"/"+key))
	}
	tenth := job{calls: t.calls(100_000), callers: runtime.GOMAXPROCS(0), deadline: smallGets.deadline}
	o := outcome{Figures: figures{}}
	start, before := time.Now(), liveHeapKiB()
	for part := range 10 {
		tenth.first = part * tenth.calls
		o.add(tenth.run(ctx, get).tally)
		if part == 0 {
			o.Figures[earlyHeapKiB] = liveHeapKiB() - before
		}
	}
	o.Figures[heapGrowthKiB] = liveHeapKiB() - before - o.Figures[earlyHeapKiB]
	o.Figures[jobSeconds] = time.Since(start).Seconds()
	runtime.KeepAlive(client)
	return o, nil
}

func memory() (stats runtime.MemStats) {
	runtime.ReadMemStats(&stats)
	return stats
}

func liveHeapKiB() float64 {
	runtime.GC()
	runtime.GC() // the second empties sync.Pools
	return float64(memory().HeapAlloc) / 1024
}
