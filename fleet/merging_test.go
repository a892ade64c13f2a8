package fleet

import (
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel/ecsclient"
	"github.com/evenkeel-go/evenkeel/internal/sim"
)

func TestReadsMergeOnlyWhileTheyWaitForSharedTokens(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		server := sim.NewECS()
		server.Backend, server.Latency = sim.Reads{}, func() time.Duration { return 30 * time.Millisecond }
		describe := func(processes, callers, callsEach int) {
			var running sync.WaitGroup
			for range processes {
				client, err := ecsclient.New(sim.HandlerConfig(server), func(o *ecsclient.Options) { o.Fleet = w.store })
				require.NoError(t, err)
				for i := range callers {
					running.Go(func() {
						for range callsEach {
							out, err := client.DescribeTasks(t.Context(), &ecs.DescribeTasksInput{Tasks: []string{strconv.Itoa(i)}})
							if assert.NoError(t, err) && assert.Len(t, out.Tasks, 1) {
								assert.Equal(t, sim.ItemARN("task", "default", strconv.Itoa(i)), *out.Tasks[0].TaskArn)
							}
						}
					})
				}
			}
			running.Wait()
		}

		describe(2, 40, 1)
		assert.Equal(t, 80, server.Admitted(), "calls that find tokens go alone")

		describe(2, 150, 4)
		t.Log(server.Admitted(), "requests in", w.elapsed())
		assert.Less(t, w.elapsed(), 2*time.Second, "a request for each call takes a minute")
		assert.Zero(t, server.Throttled())
	})
}
