package main

import (
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/evenkeel-go/evenkeel/internal/sim"
	"github.com/evenkeel-go/evenkeel/internal/sim/loopback"
)

const (
	bucket     = "demo"
	objectSize = 16 << 10

	medianLatency  = 30 * time.Millisecond
	latencySpread  = 0.25
	handshake      = 5 * time.Millisecond
	stragglerShare = 0.02
)

type scenario struct {
	services, objects int
	straggle          time.Duration
	addresses         int
}

// world is a simulated AWS. Each side gets its own, with full quotas and the
// same sequence of faults.
type world struct {
	scenario
	name string
	out  io.Writer

	ecs    *sim.ECS
	s3     *sim.S3Faults
	server *sim.Server
	config aws.Config
}

func newWorld(name string, s scenario, out io.Writer) (*world, error) {
	w := &world{scenario: s, name: name, out: out, ecs: sim.NewECS()}
	latencies, stragglers := sim.NewRand(1), sim.NewRand(2)
	latency := func() time.Duration { return latencies.Lognormal(medianLatency, latencySpread) }
	w.ecs.Latency = latency

	store, data := sim.NewS3Store(), make([]byte, objectSize)
	for i := range s.objects {
		store.Put(bucket, objectKey(i), data)
	}
	w.s3 = sim.NewS3Faults(store, func(sim.S3Request) sim.S3Fault {
		if stragglers.Chance(stragglerShare) {
			return sim.S3Fault{Delay: latency() + s.straggle}
		}
		return sim.S3Fault{Delay: latency()}
	})

	services := http.NewServeMux()
	services.Handle("/", w.ecs)
	services.Handle("/"+bucket+"/", w.s3)
	var err error
	if w.server, err = loopback.Serve(services, sim.ServerOptions{Addresses: s.addresses, Handshake: handshake}); err != nil {
		return nil, err
	}
	w.config = w.server.Config()
	return w, nil
}

func objectKey(i int) string { return "input/" + strconv.Itoa(i) }

func (w *world) shortestECSJob() time.Duration {
	return w.ecs.Bucket(sim.DefaultAccount, sim.DefaultRegion, sim.ECSCategory("ListTasks")).MinTime(w.services)
}
