// Package readmix makes a random mix of concurrent ECS reads, and compares what
// each gets with what it gets alone.
package readmix

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	"github.com/aws/smithy-go"

	"github.com/evenkeel-go/evenkeel/internal/sim"
)

// Mix is what the callers draw from. An entry that is listed twice is twice as likely.
type Mix struct {
	Callers int

	// Callers start, and a fifth of them give up, at any time within Spread.
	Spread time.Duration

	// InClusters is for the cluster of tasks and services. The others are items.
	InClusters, Tasks, Services, Clusters, TaskDefinitions []string
}

type read struct {
	operation, cluster string
	items              []string
	withTags           bool
}

// Compare returns an error for each caller of client whose result differs from that of reference.
func (m Mix) Compare(ctx context.Context, random *sim.Rand, client, reference *ecs.Client) error {
	reads, results := make([]read, m.Callers), make([]string, m.Callers)
	var callers sync.WaitGroup
	for i := range reads {
		reads[i] = m.draw(random)
		start, patience := time.Duration(random.IntN(int(m.Spread))), time.Hour
		if random.Chance(0.2) {
			patience = time.Duration(random.IntN(int(m.Spread)))
		}
		callers.Go(func() {
			time.Sleep(start)
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			defer time.AfterFunc(patience, cancel).Stop()
			if output, err := reads[i].call(ctx, client); ctx.Err() == nil || !errors.Is(err, context.Canceled) {
				results[i] = describe(output, err)
			}
		})
	}
	callers.Wait()

	var differences []error
	for i, got := range results {
		if got == "" {
			continue
		}
		if want := describe(reads[i].call(ctx, reference)); got != want {
			differences = append(differences, fmt.Errorf("%+v\n  got %s\nalone %s", reads[i], got, want))
		}
	}
	return errors.Join(differences...)
}

func (m Mix) draw(random *sim.Rand) read {
	pick := func(from []string) string { return from[random.IntN(len(from))] }
	r := read{
		operation: pick([]string{"tasks", "tasks", "tasks", "services", "clusters", "task definition"}),
		cluster:   pick(m.InClusters), withTags: random.Chance(0.15), items: []string{},
	}
	from := map[string][]string{"tasks": m.Tasks, "services": m.Services, "clusters": m.Clusters, "task definition": m.TaskDefinitions}[r.operation]
	count := 1
	if random.Chance(0.3) && r.operation != "task definition" {
		count = []int{0, 2, 2, 3, 3, 5, 11}[random.IntN(7)]
	}
	for range count {
		r.items = append(r.items, pick(from))
	}
	return r
}

func tags[Field ~string](r read) []Field {
	if r.withTags {
		return []Field{"TAGS"}
	}
	return nil
}

func (r read) call(ctx context.Context, client *ecs.Client) (output any, err error) {
	switch r.operation {
	case "tasks":
		return client.DescribeTasks(ctx, &ecs.DescribeTasksInput{Cluster: &r.cluster, Tasks: r.items, Include: tags[types.TaskField](r)})
	case "services":
		return client.DescribeServices(ctx, &ecs.DescribeServicesInput{Cluster: &r.cluster, Services: r.items, Include: tags[types.ServiceField](r)})
	case "clusters":
		return client.DescribeClusters(ctx, &ecs.DescribeClustersInput{Clusters: r.items, Include: tags[types.ClusterField](r)})
	}
	return client.DescribeTaskDefinition(ctx, &ecs.DescribeTaskDefinitionInput{TaskDefinition: &r.items[0], Include: tags[types.TaskDefinitionField](r)})
}

// describe shows all of an output but its ResultMetadata, which has no exported field.
func describe(output any, err error) string {
	if failure, ok := errors.AsType[smithy.APIError](err); ok {
		return fmt.Sprintf("%T %s: %s", failure, failure.ErrorCode(), failure.ErrorMessage())
	} else if err != nil {
		return err.Error()
	}
	text, err := json.Marshal(output)
	if err != nil {
		panic(err) // these outputs hold only plain data
	}
	return string(text)
}
