package main

import (
	"context"
	"fmt"
	"path"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"

	"github.com/evenkeel-go/evenkeel"
	"github.com/evenkeel-go/evenkeel/internal/sim"
)

const (
	requestCount figure = "requests"
	limitToTime  figure = "limit_to_time"
)

func mergingScenario() scenario {
	requests := metric{label: "requests", format: "%.0f", figure: requestCount}
	speedUp := metric{label: "limit ÷ time", format: "%.1f×", figure: limitToTime}
	return scenario{
		name: "ecs-merging", title: "ECS, 30,000 DescribeTasks of one task each",
		setup: "burst 100 and 20/s, with 700 callers. The limit, for a request for each call, is 25 minutes; " +
			"the peers that wait cannot beat it, and are not run.",
		contestants: []contestant{plainSDK, keel}, columns: []metric{requests, throttles, jobTime, speedUp, cores},
		targets: []target{speedUp.atLeast(80), throttles.atMost(0)}, measure: measureMerging,
	}
}

func measureMerging(ctx context.Context, t trial) (outcome, error) {
	service := sim.NewECS()
	service.Latency, service.Backend = healthyLatencies(t.seed), sim.Reads{}
	srv, err := serve(ctx, service, usualHandshake)
	if err != nil {
		return outcome{}, err
	}
	defer srv.Close()
	cfg := srv.endpoint.config()
	if t.contestant == keel {
		if _, err := evenkeel.Install(&cfg); err != nil {
			return outcome{}, err
		}
	}
	client := ecs.NewFromConfig(cfg)

	work := job{calls: t.calls(30_000), callers: 700, deadline: time.Minute, stopAfter: time.Minute}
	times := work.run(ctx, func(ctx context.Context, n int) error {
		id := fmt.Sprintf("%032x", n)
		out, err := client.DescribeTasks(ctx, &ecs.DescribeTasksInput{Tasks: []string{id}})
		if err == nil && (len(out.Tasks) != 1 || path.Base(aws.ToString(out.Tasks[0].TaskArn)) != id) {
			return errWrongBytes
		}
		return err
	})
	o := times.outcome()
	o.Tail = nil
	o.Figures[requestCount], o.Figures[throttleCount] = float64(service.Admitted()+service.Throttled()), float64(service.Throttled())
	// Calls that failed took no token, so only those that succeeded count.
	o.Figures[limitToTime] = documented[listTasks].limit(times.Calls-times.Failed).Seconds() / times.elapsed.Seconds()
	return o, nil
}
