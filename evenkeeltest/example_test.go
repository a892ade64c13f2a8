package evenkeeltest_test

import (
	"context"
	"fmt"
	"log"
	"testing"
	"testing/synctest"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/evenkeel-go/evenkeel"
	"github.com/evenkeel-go/evenkeel/evenkeeltest"
)

// myJob lists the tasks of 300 services, 32 at a time.
func myJob(ctx context.Context, cfg aws.Config) error {
	client := ecs.NewFromConfig(cfg)
	var group errgroup.Group
	group.SetLimit(32)
	for i := range 300 {
		group.Go(func() error {
			_, err := client.ListTasks(ctx, &ecs.ListTasksInput{ServiceName: aws.String(fmt.Sprint("service-", i))})
			return err
		})
	}
	return group.Wait()
}

// A job that works against a mock fails against ECS's quota.
func Example() {
	client, err := evenkeeltest.Wrap(nil)
	if err != nil {
		log.Fatal(err)
	}
	cfg := client.Config()
	cfg.RetryMaxAttempts = 1

	err = myJob(context.Background(), cfg)

	fmt.Println("failed:", err != nil, "throttled:", client.Counts().Throttles > 0)
	// Output: failed: true throttled: true
}

func TestMyJobSurvivesThrottling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, err := evenkeeltest.Wrap(nil, func(o *evenkeeltest.Options) { o.UsedByOthers = 0.5 })
		require.NoError(t, err)
		cfg := client.Config()
		_, err = evenkeel.Install(&cfg)
		require.NoError(t, err)

		require.NoError(t, myJob(t.Context(), cfg))
		require.Positive(t, client.Counts().Throttles)
	})
}
