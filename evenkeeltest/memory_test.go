package evenkeeltest_test

import (
	"bytes"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/feature/s3/transfermanager"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// must is for calls that the test cannot go on without.
func must[T any](out T, err error) T {
	if err != nil {
		panic(err)
	}
	return out
}

func TestS3InMemoryIsOneStoreAtEveryEndpointInBothStyles(t *testing.T) {
	_, cfg := wrap(t, nil, options{})
	const key = "data/a b+ü%2F/" // starts with the bucket's name, and needs escaping
	require.NoError(t, put(t, cfg, key, content))
	for _, endpoint := range []*string{nil, new("https://aws.corp.test"), new("http://localhost:4566"), new("http://127.0.0.1:9000/s3")} {
		for _, pathStyle := range []bool{false, true} {
			t.Run(fmt.Sprint(aws.ToString(endpoint), " path style ", pathStyle), func(t *testing.T) {
				client := s3.NewFromConfig(cfg, func(o *s3.Options) { o.BaseEndpoint, o.UsePathStyle = endpoint, pathStyle })
				assert.Equal(t, content, must(get(t.Context(), client, key)))
				listed := must(client.ListObjectsV2(t.Context(), &s3.ListObjectsV2Input{Bucket: new("data")}))
				require.Len(t, listed.Contents, 1)
				assert.Equal(t, key, *listed.Contents[0].Key)
				assert.Empty(t, must(client.ListObjectsV2(t.Context(), &s3.ListObjectsV2Input{Bucket: new("other")})).Contents)
			})
		}
	}
}

func TestAnS3JobInMemory(t *testing.T) {
	_, cfg := wrap(t, nil, options{})
	ctx, client, bucket := t.Context(), s3.NewFromConfig(cfg), new("data")
	must(client.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: bucket}))
	large := bytes.Repeat(content, 1700)
	must(transfermanager.New(client).UploadObject(ctx, &transfermanager.UploadObjectInput{Bucket: bucket, Key: new("a/1"), Body: bytes.NewReader(large)}))
	keys := []string{"a/2", "b", "c/d/1", "c/e"}
	for _, key := range keys {
		must(client.CopyObject(ctx, &s3.CopyObjectInput{Bucket: bucket, Key: &key, CopySource: new("data/a/1")}))
	}
	assert.True(t, bytes.Equal(large, must(get(ctx, client, "b"))))

	var names []string
	for pages := s3.NewListObjectsV2Paginator(client, &s3.ListObjectsV2Input{Bucket: bucket, Delimiter: new("/"), MaxKeys: aws.Int32(1)}); pages.HasMorePages(); {
		page := must(pages.NextPage(ctx))
		for _, folder := range page.CommonPrefixes {
			names = append(names, *folder.Prefix)
		}
		for _, object := range page.Contents {
			names = append(names, *object.Key)
		}
	}
	assert.Equal(t, []string{"a/", "b", "c/"}, names)

	assert.Equal(t, "BucketNotEmpty", codeOf(t, errOf(client.DeleteBucket(ctx, &s3.DeleteBucketInput{Bucket: bucket}))))
	for _, key := range append(keys, "a/1") {
		must(client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: bucket, Key: &key}))
	}
	must(client.DeleteBucket(ctx, &s3.DeleteBucketInput{Bucket: bucket}))
}

func register(t *testing.T, client *ecs.Client) *types.TaskDefinition {
	return must(client.RegisterTaskDefinition(t.Context(), &ecs.RegisterTaskDefinitionInput{
		Family: new("job"), ContainerDefinitions: []types.ContainerDefinition{{Name: new("main"), Image: new("job:1")}},
	})).TaskDefinition
}

func TestTasksInMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, cfg := wrap(t, nil, options{TaskTime: time.Minute})
		ctx, client := t.Context(), ecs.NewFromConfig(cfg)
		cluster := must(client.CreateCluster(ctx, &ecs.CreateClusterInput{ClusterName: new("batch")})).Cluster.ClusterArn
		assert.Equal(t, []string{*cluster}, must(client.ListClusters(ctx, nil)).ClusterArns)
		definition := register(t, client)

		run := &ecs.RunTaskInput{Cluster: cluster, TaskDefinition: new("job"), Count: aws.Int32(2), ClientToken: new("once")}
		assert.Equal(t, must(client.RunTask(ctx, run)).Tasks, must(client.RunTask(ctx, run)).Tasks)
		arns := must(client.ListTasks(ctx, &ecs.ListTasksInput{Cluster: new("batch")})).TaskArns
		require.Len(t, arns, 2)
		stopped := must(client.StopTask(ctx, &ecs.StopTaskInput{Cluster: cluster, Task: &arns[0]})).Task
		assert.Equal(t, "STOPPED", *stopped.DesiredStatus)

		start := time.Now()
		ended := must(ecs.NewTasksStoppedWaiter(client).WaitForOutput(ctx, &ecs.DescribeTasksInput{Cluster: cluster, Tasks: arns}, time.Hour))
		assert.GreaterOrEqual(t, time.Since(start), time.Minute)
		task := ended.Tasks[1]
		assert.Equal(t, []*string{cluster, definition.TaskDefinitionArn}, []*string{task.ClusterArn, task.TaskDefinitionArn})
		assert.Zero(t, *task.Containers[0].ExitCode)
	})
}

func TestTaskDefinitionsInMemory(t *testing.T) {
	_, cfg := wrap(t, nil, options{})
	ctx, client := t.Context(), ecs.NewFromConfig(cfg)
	var arns []string
	for range 11 {
		arns = append(arns, *register(t, client).TaskDefinitionArn)
	}
	latest := must(client.DescribeTaskDefinition(ctx, &ecs.DescribeTaskDefinitionInput{TaskDefinition: new("job")})).TaskDefinition
	assert.EqualValues(t, 11, latest.Revision)
	assert.Equal(t, "job:1", *latest.ContainerDefinitions[0].Image)
	must(client.DeregisterTaskDefinition(ctx, &ecs.DeregisterTaskDefinitionInput{TaskDefinition: &arns[0]}))
	assert.Equal(t, arns[1:], must(client.ListTaskDefinitions(ctx, &ecs.ListTaskDefinitionsInput{FamilyPrefix: new("job")})).TaskDefinitionArns)
	assert.Equal(t, "ClientException", codeOf(t, errOf(client.DescribeTaskDefinition(ctx, &ecs.DescribeTaskDefinitionInput{TaskDefinition: new("none")}))))
}

func TestServicesInMemory(t *testing.T) {
	_, cfg := wrap(t, nil, options{})
	ctx, client := t.Context(), ecs.NewFromConfig(cfg)
	for i := range 12 {
		must(client.CreateService(ctx, &ecs.CreateServiceInput{ServiceName: new(fmt.Sprint("web", i)), TaskDefinition: new("job:1")}))
	}
	must(client.DeleteService(ctx, &ecs.DeleteServiceInput{Service: new("web0")}))
	var arns []string
	for pages := ecs.NewListServicesPaginator(client, nil); pages.HasMorePages(); {
		arns = append(arns, must(pages.NextPage(ctx)).ServiceArns...)
	}
	require.Len(t, arns, 11)

	must(client.UpdateService(ctx, &ecs.UpdateServiceInput{Service: &arns[0], DesiredCount: aws.Int32(3)}))
	stable := must(ecs.NewServicesStableWaiter(client).WaitForOutput(ctx, &ecs.DescribeServicesInput{Services: arns[:1]}, time.Second))
	assert.EqualValues(t, 3, stable.Services[0].RunningCount)
	assert.Equal(t, "job:1", *stable.Services[0].TaskDefinition)
	assert.Equal(t, "MISSING", *must(client.DescribeServices(ctx, &ecs.DescribeServicesInput{Services: []string{"none"}})).Failures[0].Reason)
}

func TestWhatIsNotInMemorySaysSoAndIsNotRetried(t *testing.T) {
	client, _ := wrap(t, nil, options{})
	assert.ErrorContains(t, errOf(kms.NewFromConfig(client.Config()).ListKeys(t.Context(), nil)), `For the service "KMS", give Wrap a client`)
	assert.ErrorContains(t, errOf(ecs.NewFromConfig(client.Config()).ListAccountSettings(t.Context(), nil)), "lacks ListAccountSettings")
	assert.ErrorContains(t, errOf(s3.NewFromConfig(client.Config()).DeleteBucketCors(t.Context(), &s3.DeleteBucketCorsInput{Bucket: new("data")})), "lacks DeleteBucketCors")
	assert.Equal(t, 3, client.Counts().Requests)
}
