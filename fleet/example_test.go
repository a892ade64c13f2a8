package fleet_test

import (
	"context"
	"fmt"
	"log"

	"github.com/alicebob/miniredis/v2"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/redis/go-redis/v9"

	"github.com/evenkeel-go/evenkeel"
	"github.com/evenkeel-go/evenkeel/fleet"
	"github.com/evenkeel-go/evenkeel/internal/sim"
)

func Example() {
	// These stand in for Valkey, and for config.LoadDefaultConfig.
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	cfg := sim.HandlerConfig(sim.NewECS())

	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer func() { _ = client.Close() }()
	store, err := fleet.New(client)
	if err != nil {
		log.Fatal(err)
	}
	keel, err := evenkeel.Install(&cfg, func(o *evenkeel.Options) {
		o.Fleet = store
		o.AccountID = "123456789012" // for credentials that do not tell theirs
		o.Share = 0.5                // for all the processes together
	})
	if err != nil {
		log.Fatal(err)
	}

	if _, err := ecs.NewFromConfig(cfg).ListTasks(context.Background(), &ecs.ListTasksInput{}); err != nil {
		log.Fatal(err)
	}
	bucket := keel.Report().Buckets[0]
	fmt.Printf("%s: %v of %v calls a second\n", bucket.Name, bucket.CurrentRate, bucket.DocumentedRate)
	// Output: cluster resource read: 10 of 20 calls a second
}
