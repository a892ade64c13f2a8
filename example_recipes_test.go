package evenkeel_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sync/errgroup"

	"github.com/evenkeel-go/evenkeel"
	"github.com/evenkeel-go/evenkeel/adaptive"
	"github.com/evenkeel-go/evenkeel/evenkeeltest"
	"github.com/evenkeel-go/evenkeel/internal/sim"
	"github.com/evenkeel-go/evenkeel/s3client"
)

// docs/recipes.md quotes this file.

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func reconcile(ctx context.Context, client *ecs.Client, service string, want int32) error {
	out, err := client.DescribeServices(ctx, &ecs.DescribeServicesInput{Cluster: aws.String("prod"), Services: []string{service}})
	if err != nil || len(out.Services) == 0 || out.Services[0].DesiredCount == want {
		return err
	}
	_, err = client.UpdateService(ctx, &ecs.UpdateServiceInput{Cluster: aws.String("prod"), Service: &service, DesiredCount: &want})
	return err
}

// A controller checks every service in the background, and acts on a change at once.
func Example_controller() {
	ctx, fake := context.Background(), must(evenkeeltest.Wrap(nil))
	cfg := fake.Config() // in your job: config.LoadDefaultConfig
	services := createServices(ctx, ecs.NewFromConfig(cfg), 45)

	keel := must(evenkeel.Install(&cfg, func(o *evenkeel.Options) { o.Share = 0.25 }))
	client := ecs.NewFromConfig(cfg)

	var group errgroup.Group
	for _, service := range services[1:] { // the periodic check
		group.Go(func() error { return reconcile(adaptive.Background(ctx), client, service, 1) })
	}
	group.Go(func() error { return reconcile(adaptive.Urgent(ctx), client, services[0], 5) }) // a user's change
	err := group.Wait()

	fmt.Println("error:", err)
	for _, operation := range keel.Report().Operations {
		fmt.Println(operation.Name, operation.Calls)
	}
	fmt.Println("reads were merged:", fake.Counts("DescribeServices").Requests < 45)
	// Output:
	// error: <nil>
	// DescribeServices 45
	// UpdateService 1
	// reads were merged: true
}

func createServices(ctx context.Context, client *ecs.Client, n int) (names []string) {
	must(client.CreateCluster(ctx, &ecs.CreateClusterInput{ClusterName: aws.String("prod")}))
	must(client.RegisterTaskDefinition(ctx, taskDefinition("web")))
	for i := range n {
		names = append(names, fmt.Sprint("service-", i))
		must(client.CreateService(ctx, &ecs.CreateServiceInput{
			Cluster: aws.String("prod"), ServiceName: &names[i], TaskDefinition: aws.String("web"), DesiredCount: aws.Int32(1),
		}))
	}
	return names
}

func taskDefinition(family string) *ecs.RegisterTaskDefinitionInput {
	return &ecs.RegisterTaskDefinitionInput{
		Family: &family, ContainerDefinitions: []types.ContainerDefinition{{Name: aws.String("main"), Image: aws.String(family)}},
	}
}

// handle returns the families that are left for another invocation.
func handle(ctx context.Context, client *ecs.Client, families []string) (left []string, err error) {
	if deadline, ok := ctx.Deadline(); ok { // keep a second in which to answer
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-time.Second))
		defer cancel()
	}
	for i, family := range families {
		_, err := client.RegisterTaskDefinition(ctx, taskDefinition(family))
		if errors.As(err, new(*adaptive.WaitError)) { // its turn would come too late
			return families[i:], nil
		} else if err != nil {
			return families[i:], err
		}
	}
	return nil, nil
}

// A Lambda function does what its quota and its deadline allow, and hands back the rest.
func Example_lambda() {
	cfg := must(evenkeeltest.Wrap(nil)).Config() // in your job: config.LoadDefaultConfig

	must(evenkeel.Install(&cfg, func(o *evenkeel.Options) { o.Workers = 10 })) // the reserved concurrency
	client := ecs.NewFromConfig(cfg)

	// A tenth of the quota is two calls at once, and then one in ten seconds.
	invocation, cancel := context.WithTimeout(context.Background(), 6*time.Second)
	defer cancel()
	fmt.Println(handle(invocation, client, []string{"a", "b", "c", "d"}))
	// Output: [c d] <nil>
}

// countingTransport stands for any wrapper, such as otelhttp's.
type countingTransport struct {
	next     http.RoundTripper
	requests atomic.Int64
}

func (t *countingTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	t.requests.Add(1)
	return t.next.RoundTrip(req)
}

func download(ctx context.Context, client *s3.Client, key string) (string, error) {
	out, err := client.GetObject(ctx, &s3.GetObjectInput{Bucket: aws.String("data"), Key: &key})
	if err != nil {
		return "", err
	}
	defer out.Body.Close()
	text, err := io.ReadAll(out.Body)
	return string(text), err
}

// A download breaks, and its resume passes through the wrapper.
func Example_wrappedTransport() {
	store := sim.NewS3Store()
	store.Put("data", "greeting", []byte("hello, world"))
	server := httptest.NewServer(sim.NewS3Faults(store, func(r sim.S3Request) sim.S3Fault {
		return sim.S3Fault{Reply: sim.BodyFault{At: 5, Break: r.Seq == 1}}
	}))
	defer server.Close()
	cfg := sim.HandlerConfig(nil) // in your job: config.LoadDefaultConfig
	cfg.BaseEndpoint = &server.URL

	wrapper := &countingTransport{next: s3client.NewTransport(nil)}
	cfg.HTTPClient = &http.Client{Transport: wrapper}
	keel := must(evenkeel.Install(&cfg))

	fmt.Println(download(context.Background(), s3.NewFromConfig(cfg), "greeting"))
	fmt.Println("requests:", wrapper.requests.Load(), "notes:", keel.Report().Notes)
	// Output:
	// hello, world <nil>
	// requests: 2 notes: []
}

// The same download meets the same faults without Evenkeel, and with it.
func Example_faults() {
	ctx, object := context.Background(), strings.Repeat("x", 100_000)
	store := must(evenkeeltest.Wrap(nil))
	must(s3.NewFromConfig(store.Config()).PutObject(ctx, &s3.PutObjectInput{
		Bucket: aws.String("data"), Key: aws.String("big"), Body: strings.NewReader(object),
	}))

	faulty := must(evenkeeltest.Wrap(store, func(o *evenkeeltest.Options) { o.Seed, o.BrokenBodies = 1, 0.3 }))
	stock, protected := faulty.Config(), faulty.Config()
	must(evenkeel.Install(&protected))

	for _, cfg := range []aws.Config{stock, protected} {
		client, whole := s3.NewFromConfig(cfg), 0
		for range 20 {
			if text, err := download(ctx, client, "big"); err == nil && text == object {
				whole++
			}
		}
		fmt.Println("all arrived:", whole == 20)
	}
	// Output:
	// all arrived: false
	// all arrived: true
}
