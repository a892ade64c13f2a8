package main

import (
	"context"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/evenkeel-go/evenkeel/examples/internal/progress"
)

const callers, watchers = 32, 500

func (w *world) listTasks(ctx context.Context) result {
	client := ecs.NewFromConfig(w.config, func(o *ecs.Options) { o.HTTPClient = w.ecs })
	return w.measure(w.services, callers, func(i int) error {
		_, err := client.ListTasks(ctx, &ecs.ListTasksInput{ServiceName: aws.String("service-" + strconv.Itoa(i))})
		return err
	})
}

// describeTasks runs in another region, so that it starts with a full quota.
func (w *world) describeTasks(ctx context.Context) result {
	client := ecs.NewFromConfig(w.config, func(o *ecs.Options) { o.HTTPClient, o.Region = w.ecs, "eu-west-1" })
	return w.measure(w.tasks, watchers, func(i int) error {
		task := "task-" + strconv.Itoa(i)
		out, err := client.DescribeTasks(ctx, &ecs.DescribeTasksInput{Tasks: []string{task}})
		if err == nil && (len(out.Tasks) != 1 || path.Base(aws.ToString(out.Tasks[0].TaskArn)) != task) {
			return fmt.Errorf("the answer is not about %s alone", task)
		}
		return err
	})
}

func (w *world) readObjects(ctx context.Context) result {
	client := s3.NewFromConfig(w.config, func(o *s3.Options) { o.UsePathStyle = true })
	return w.measure(w.objects, callers, func(i int) error {
		out, err := client.GetObject(ctx, &s3.GetObjectInput{Bucket: aws.String(bucket), Key: aws.String(objectKey(i))})
		if err != nil {
			return err
		}
		defer out.Body.Close()
		_, err = io.Copy(io.Discard, out.Body)
		return err
	})
}

type result struct {
	succeeded, failed int
	firstFailure      error
	elapsed           time.Duration
	latencies         []time.Duration // of all calls, sorted
}

func (r result) percentile(p int) time.Duration {
	return r.latencies[(len(r.latencies)*p+99)/100-1]
}

func (w *world) measure(calls, callers int, call func(i int) error) result {
	bar := progress.Start(w.out, fmt.Sprintf("  %-9s", w.name), int64(calls), progress.Count)
	defer bar.Stop()

	latencies, errs := make([]time.Duration, calls), make([]error, calls)
	started, queue := time.Now(), make(chan int)
	var running sync.WaitGroup
	for range callers {
		running.Go(func() {
			for i := range queue {
				began := time.Now()
				errs[i] = call(i)
				latencies[i] = time.Since(began)
				bar.Add(1)
			}
		})
	}
	for i := range calls {
		queue <- i
	}
	close(queue)
	running.Wait()

	r := result{elapsed: time.Since(started), latencies: latencies}
	slices.Sort(r.latencies)
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	if r.failed, r.succeeded = len(errs), calls-len(errs); r.failed > 0 {
		r.firstFailure = errs[0]
	}
	return r
}
