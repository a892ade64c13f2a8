//go:build soak

package soak

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	"github.com/aws/smithy-go"

	"github.com/evenkeel-go/evenkeel/internal/sim"
)

// An item's name tells sim.Reads how to answer. A bad one fails the whole request.
var itemKinds = []choice[bool]{{"missing", 0.1, false}, {"forbidden", 0.003, true}, {"malformed", 0.003, true}, {"item", 1, false}}

// read is an ECS read that may be merged with others.
type read struct {
	kind, cluster string
	items         []string
	bad           string // the item that fails the request: the first in the server's order, which is sorted
	withTags      bool
}

func (c *caller) newRead(kind string) read {
	r := read{kind: kind, cluster: "main", withTags: c.rand.IntN(10) == 0}
	if c.rand.IntN(10) == 0 {
		r.cluster = "other"
	}
	for range 1 + c.rand.IntN(2)*c.rand.IntN(3) {
		kind, number := pick(itemKinds, c.rand.Float64()), c.serial.Add(1)
		if c.rand.IntN(4) == 0 {
			number %= 3 // others ask for it too
		}
		if item := fmt.Sprint(kind.name, "-", number); !slices.Contains(r.items, item) {
			if r.items = append(r.items, item); kind.value && (r.bad == "" || item < r.bad) {
				r.bad = item
			}
		}
	}
	return r
}

func include[Field ~string](withTags bool) []Field {
	if withTags {
		return []Field{"TAGS"}
	}
	return nil
}

func describeFound(arn *string, tags []types.Tag) string {
	text := aws.ToString(arn)
	for _, tag := range tags {
		text += " with " + aws.ToString(tag.Value)
	}
	return text
}

func (c *caller) describeTasks(ctx context.Context) error {
	r := c.newRead("task")
	out, err := c.ecs.DescribeTasks(ctx, &ecs.DescribeTasksInput{Cluster: &r.cluster, Tasks: r.items, Include: include[types.TaskField](r.withTags)})
	if err != nil {
		return c.checkRefusal(r, err)
	}
	var found []string
	for _, task := range out.Tasks {
		found = append(found, describeFound(task.TaskArn, task.Tags))
	}
	c.checkAnswer(r, found, out.Failures)
	return nil
}

func (c *caller) describeServices(ctx context.Context) error {
	r := c.newRead("service")
	out, err := c.ecs.DescribeServices(ctx, &ecs.DescribeServicesInput{Cluster: &r.cluster, Services: r.items, Include: include[types.ServiceField](r.withTags)})
	if err != nil {
		return c.checkRefusal(r, err)
	}
	var found []string
	for _, service := range out.Services {
		found = append(found, describeFound(service.ServiceArn, service.Tags))
	}
	c.checkAnswer(r, found, out.Failures)
	return nil
}

// checkAnswer wants the caller's own items, from its own cluster, and no other.
func (c *caller) checkAnswer(r read, got []string, failures []types.Failure) {
	for _, failure := range failures {
		got = append(got, path.Base(aws.ToString(failure.Arn)))
	}
	var want []string
	for _, item := range r.items {
		if strings.HasPrefix(item, "missing-") {
			want = append(want, item)
		} else {
			want = append(want, sim.ItemARN(r.kind, r.cluster, item)+" with "+strings.Join(include[string](r.withTags), ""))
		}
	}
	slices.Sort(got) // ECS promises no order
	slices.Sort(want)
	if r.bad != "" || !slices.Equal(got, want) {
		c.t.Errorf("%+v got the wrong answer: %q", r, got)
	}
}

// checkRefusal passes on every error but the one that the caller's own item earns.
func (c *caller) checkRefusal(r read, err error) error {
	if refusal, ok := errors.AsType[smithy.APIError](err); ok && r.bad != "" && strings.HasSuffix(refusal.ErrorMessage(), " "+r.bad) {
		c.faults.add(badItem)
		return nil
	}
	return err
}

// describeTaskDefinition has no list, so only calls that are the same can merge.
func (c *caller) describeTaskDefinition(ctx context.Context) error {
	name := fmt.Sprint("job:", c.rand.IntN(3))
	out, err := c.ecs.DescribeTaskDefinition(ctx, &ecs.DescribeTaskDefinitionInput{TaskDefinition: &name})
	if err != nil {
		return err
	}
	if got := aws.ToString(out.TaskDefinition.TaskDefinitionArn); path.Base(got) != name {
		c.t.Errorf("DescribeTaskDefinition of %s got %s", name, got)
	}
	out.TaskDefinition.TaskDefinitionArn = nil // would show in an output that callers share
	return nil
}
