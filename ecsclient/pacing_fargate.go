package ecsclient

import (
	"cmp"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
)

const (
	fargateCalls     = "fargate runtask"
	onDemandLaunches = "fargate on demand launch"
	spotLaunches     = "fargate spot launch"

	onDemandProvider = "FARGATE"
	spotProvider     = "FARGATE_SPOT"

	// maxTasksPerCall is RunTask's limit on Count.
	maxTasksPerCall = 10
)

// launchMix is the share of a call's tasks that each kind of Fargate takes.
type launchMix struct{ onDemand, spot float64 }

func (m *launchMix) add(provider string, share float64) {
	switch provider {
	case onDemandProvider:
		m.onDemand += share
	case spotProvider:
		m.spot += share
	}
}

// taskCount leaves a Count that is out of range for ECS to refuse.
func taskCount(in *ecs.RunTaskInput) float64 {
	return float64(min(max(aws.ToInt32(in.Count), 1), maxTasksPerCall))
}

// requestedMix returns false if the cluster's default strategy decides.
func requestedMix(in *ecs.RunTaskInput) (mix launchMix, shown bool) {
	strategy := in.CapacityProviderStrategy
	if len(strategy) == 0 {
		mix.add(string(in.LaunchType), 1)
		return mix, in.LaunchType != ""
	}
	rest, weights := 1.0, 0.0
	for _, item := range strategy {
		base := min(float64(max(item.Base, 0))/taskCount(in), rest)
		mix.add(aws.ToString(item.CapacityProvider), base)
		rest -= base
		weights += float64(max(item.Weight, 0))
	}
	for _, item := range strategy {
		share := 1 / float64(len(strategy))
		if weights > 0 {
			share = float64(max(item.Weight, 0)) / weights
		}
		mix.add(aws.ToString(item.CapacityProvider), rest*share)
	}
	return mix, true
}

func launchedMix(tasks []types.Task) (mix launchMix) {
	for i := range tasks {
		mix.add(cmp.Or(aws.ToString(tasks[i].CapacityProviderName), string(tasks[i].LaunchType)), 1/float64(len(tasks)))
	}
	return mix
}
