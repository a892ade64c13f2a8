package ecsclient_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel/ecsclient"
	"github.com/evenkeel-go/evenkeel/internal/sim"
)

func TestCallsThatFindTokensLeaveUnchanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newReader(t)
		took := workThrough(50, 50, func(i int) { assert.Zero(t, infoOf(c.expect(t.Context(), t, i).ResultMetadata)) })
		assert.Equal(t, 30*time.Millisecond, took)
		assert.Equal(t, ones(50), c.sizes())
	})
}

func TestEveryListReadMergesUpToItsLimit(t *testing.T) {
	type found = func(context.Context, *ecs.Client, []string) (int, error)
	for name, op := range map[string]struct {
		limit int
		found found
	}{
		"container instances": {100, func(ctx context.Context, c *ecs.Client, items []string) (int, error) {
			out, err := c.DescribeContainerInstances(ctx, &ecs.DescribeContainerInstancesInput{ContainerInstances: items})
			return len(orZero(out).ContainerInstances), err
		}},
		"clusters": {100, func(ctx context.Context, c *ecs.Client, items []string) (int, error) {
			out, err := c.DescribeClusters(ctx, &ecs.DescribeClustersInput{Clusters: items})
			return len(orZero(out).Clusters), err
		}},
		"task protection": {100, func(ctx context.Context, c *ecs.Client, items []string) (int, error) {
			out, err := c.GetTaskProtection(ctx, &ecs.GetTaskProtectionInput{Cluster: new("batch"), Tasks: items})
			return len(orZero(out).ProtectedTasks), err
		}},
		"capacity providers": {10, func(ctx context.Context, c *ecs.Client, items []string) (int, error) {
			out, err := c.DescribeCapacityProviders(ctx, &ecs.DescribeCapacityProvidersInput{CapacityProviders: items})
			return len(orZero(out).CapacityProviders), err
		}},
		"service deployments": {20, func(ctx context.Context, c *ecs.Client, items []string) (int, error) {
			out, err := c.DescribeServiceDeployments(ctx, &ecs.DescribeServiceDeploymentsInput{ServiceDeploymentArns: items})
			return len(orZero(out).ServiceDeployments), err
		}},
		"service revisions": {20, func(ctx context.Context, c *ecs.Client, items []string) (int, error) {
			out, err := c.DescribeServiceRevisions(ctx, &ecs.DescribeServiceRevisionsInput{ServiceRevisionArns: items})
			return len(orZero(out).ServiceRevisions), err
		}},
		"daemon deployments": {20, func(ctx context.Context, c *ecs.Client, items []string) (int, error) {
			out, err := c.DescribeDaemonDeployments(ctx, &ecs.DescribeDaemonDeploymentsInput{DaemonDeploymentArns: items})
			return len(orZero(out).DaemonDeployments), err
		}},
		"daemon revisions": {20, func(ctx context.Context, c *ecs.Client, items []string) (int, error) {
			out, err := c.DescribeDaemonRevisions(ctx, &ecs.DescribeDaemonRevisionsInput{DaemonRevisionArns: items})
			return len(orZero(out).DaemonRevisions), err
		}},
	} {
		t.Run(name, func(t *testing.T) {
			whenWaiting(t, func(t *testing.T, c *reader) {
				for _, unlisted := range []string{"DescribeDaemonDeployments", "DescribeDaemonRevisions"} {
					c.SetBucket(sim.DefaultAccount, sim.DefaultRegion, unlisted, sim.NewBucket(1, 2))
				}
				workThrough(4*op.limit, 2*op.limit, func(i int) {
					n, err := op.found(t.Context(), c.client, []string{fmt.Sprint("a", i), fmt.Sprint("b", i)})
					assert.NoError(t, err)
					assert.Equal(t, 2, n)
				})
				assert.Equal(t, op.limit, slices.Max(c.sizes()))
			})
		})
	}
}

func orZero[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}

func TestThreeWaysToTurnMergingOff(t *testing.T) {
	sizesWith := func(wrap func(context.Context) context.Context, optFns ...func(*ecsclient.Options)) (sizes []int) {
		whenWaiting(t, func(t *testing.T, c *reader) {
			inOrder(3, func(i int) { c.expect(wrap(t.Context()), t, i) })
			sizes = c.sizes()
		}, optFns...)
		return sizes
	}
	assert.Equal(t, []int{3}, sizesWith(context.WithoutCancel))
	assert.Equal(t, ones(3), sizesWith(ecsclient.WithoutMerging))
	assert.Equal(t, ones(3), sizesWith(context.WithoutCancel, func(o *ecsclient.Options) { o.DisableMerging = true }))
	t.Setenv("EVENKEEL_MERGING", "off")
	assert.Equal(t, ones(3), sizesWith(context.WithoutCancel))
	assert.Equal(t, []int{3}, sizesWith(context.WithoutCancel, func(o *ecsclient.Options) { o.DisableMerging = false }))
}

func TestAnAnswerComesFromARequestSentAfterItsCallerAsked(t *testing.T) {
	whenWaiting(t, func(t *testing.T, c *reader) {
		var version atomic.Int32
		c.Latency = nil
		c.Backend = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			revision := version.Load()
			time.Sleep(250 * time.Millisecond)
			_, _ = fmt.Fprintf(w, `{"taskDefinition":{"revision":%d}}`, revision)
		})
		inOrder(50, func(i int) {
			time.Sleep(time.Duration(i) * 21 * time.Millisecond)
			least := version.Add(1)
			out, err := c.client.DescribeTaskDefinition(t.Context(), &ecs.DescribeTaskDefinitionInput{TaskDefinition: new("work")})
			if assert.NoError(t, err) {
				assert.GreaterOrEqual(t, out.TaskDefinition.Revision, least)
			}
		})
		assert.Less(t, len(c.sizes()), 15)
	})
}

func TestEachCallerHasItsOwnMemoryAndResponse(t *testing.T) {
	whenWaiting(t, func(t *testing.T, c *reader) {
		outputs, passes := make([]*ecs.DescribeTasksOutput, 3), make([]int, 3)
		inOrder(3, func(i int) {
			outputs[i] = c.expect(t.Context(), t, i/2, ecs.WithAPIOptions(func(stack *middleware.Stack) error {
				return stack.Deserialize.Add(middleware.DeserializeMiddlewareFunc("Trace", func(
					ctx context.Context, in middleware.DeserializeInput, next middleware.DeserializeHandler,
				) (middleware.DeserializeOutput, middleware.Metadata, error) {
					passes[i]++
					out, metadata, err := next.HandleDeserialize(ctx, in)
					response := out.RawResponse.(*smithyhttp.Response)
					body, _ := io.ReadAll(response.Body)
					response.Body = io.NopCloser(bytes.NewReader(body))
					assert.Equal(t, 1, strings.Count(string(body), "taskArn"))
					assert.Equal(t, strconv.Itoa(len(body)), response.Header.Get("Content-Length"))
					assert.EqualValues(t, len(body), response.ContentLength)
					assert.Empty(t, response.Header.Get("X-Amz-Crc32"))
					response.Header.Add("Seen-By", strconv.Itoa(i))
					return out, metadata, err
				}), middleware.After)
			}))
		})
		assert.Equal(t, []int{2}, c.sizes(), "an item is sent once")
		assert.Equal(t, ones(3), passes)
		assert.NotSame(t, outputs[0].Tasks[0].TaskArn, outputs[1].Tasks[0].TaskArn)
		for i, out := range outputs {
			assert.Equal(t, 2, infoOf(out.ResultMetadata).MergedWith)
			raw := awsmiddleware.GetRawResponse(out.ResultMetadata).(*smithyhttp.Response)
			assert.Equal(t, []string{strconv.Itoa(i)}, raw.Header.Values("Seen-By"))
		}
		assert.Regexp(t, `CALLS +REQUESTS .*\n.*cluster resource read +4 +2 `, ecsclient.Report(c.client).String())
	})
}

func TestAMergedRequestIsSignedForItsOwnBody(t *testing.T) {
	whenWaiting(t, func(t *testing.T, c *reader) {
		inOrder(3, func(i int) {
			c.expect(t.Context(), t, i, ecs.WithAPIOptions(func(stack *middleware.Stack) error {
				return stack.Finalize.Add(editStep(func(_ context.Context, in *middleware.FinalizeInput) {
					in.Request.(*smithyhttp.Request).Header.Set("Traceparent", strconv.Itoa(i))
				}), middleware.After)
			}))
		})
		require.Equal(t, []int{3}, c.sizes())
		sent := c.requests[0]
		assert.Equal(t, "0", sent.Header.Get("Traceparent"))

		again, err := http.NewRequest(http.MethodPost, *c.client.Options().BaseEndpoint+"/", bytes.NewReader(sent.Body))
		require.NoError(t, err)
		again.Header = sent.Header.Clone()
		again.Header.Del("Traceparent")
		at, err := time.Parse("20060102T150405Z", sent.Header.Get("X-Amz-Date"))
		require.NoError(t, err)
		key := aws.Credentials{AccessKeyID: sim.DefaultAccount, SecretAccessKey: "secret"}
		require.NoError(t, v4.NewSigner().SignHTTP(t.Context(), key, again, fmt.Sprintf("%x", sha256.Sum256(sent.Body)), "ecs", sim.DefaultRegion, at))
		assert.Equal(t, again.Header.Get("Authorization"), sent.Header.Get("Authorization"))
	})
}

type tenantKey struct{}

func TestOnlyCallsThatWouldBeSentAlikeMerge(t *testing.T) {
	type option = func(*ecs.Options)
	tenantOf := func(ctx context.Context) string { return ctx.Value(tenantKey{}).(string) }
	byContext := aws.CredentialsProviderFunc(func(ctx context.Context) (aws.Credentials, error) {
		return aws.Credentials{AccessKeyID: tenantOf(ctx), SecretAccessKey: "secret"}, nil
	})
	var clients map[string]aws.HTTPClient
	for name, optionFor := range map[string]func(tenant string) option{
		"access key": func(tenant string) option {
			return func(o *ecs.Options) { o.Credentials = credentials.NewStaticCredentialsProvider(tenant, "secret", "") }
		},
		"secret": func(tenant string) option {
			return func(o *ecs.Options) { o.Credentials = credentials.NewStaticCredentialsProvider("key", tenant, "") }
		},
		"credentials from the context": func(string) option { return func(o *ecs.Options) { o.Credentials = byContext } },
		"endpoint": func(tenant string) option {
			return func(o *ecs.Options) { o.BaseEndpoint = new("https://" + tenant + ".test") }
		},
		"HTTP client":    func(tenant string) option { return func(o *ecs.Options) { o.HTTPClient = clients[tenant] } },
		"signing region": ecs.WithSigV4SigningRegion,
		"header":         func(tenant string) option { return ecs.WithAPIOptions(smithyhttp.SetHeaderValue("Tenant", tenant)) },
		"header set on each attempt": func(string) option {
			return beforeSigning(func(ctx context.Context, in *middleware.FinalizeInput) {
				in.Request.(*smithyhttp.Request).Header.Set("Tenant", tenantOf(ctx))
			})
		},
		"middleware": func(tenant string) option {
			if tenant == "even" {
				return func(*ecs.Options) {}
			}
			return beforeSigning(func(context.Context, *middleware.FinalizeInput) {})
		},
	} {
		t.Run(name, func(t *testing.T) {
			whenWaiting(t, func(t *testing.T, c *reader) {
				clients = map[string]aws.HTTPClient{"even": sim.HandlerConfig(c.ECS).HTTPClient, "odd": sim.HandlerConfig(c.ECS).HTTPClient}
				inOrder(6, func(i int) {
					tenant := []string{"even", "odd"}[i%2]
					c.expect(context.WithValue(t.Context(), tenantKey{}, tenant), t, i, optionFor(tenant))
				})
				require.Len(t, c.requests, 2)
				assert.ElementsMatch(t, []string{"task-0", "task-2", "task-4"}, c.requests[0].Items())
				assert.ElementsMatch(t, []string{"task-1", "task-3", "task-5"}, c.requests[1].Items())
			})
		})
	}
}

func TestClientsOfOneInstallationMerge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, err := ecsclient.NewMiddleware(oneAtATime)
		require.NoError(t, err)
		c := newReader(t)
		config := sim.HandlerConfig(c.ECS)
		inOrder(4, func(i int) { (&reader{client: ecs.NewFromConfig(config, m.Apply)}).expect(t.Context(), t, i) })
		assert.Equal(t, []int{1, 3}, c.sizes())
	})
}

func TestABodyThatMiddlewareRewritesGoesAlone(t *testing.T) {
	whenWaiting(t, func(t *testing.T, c *reader) {
		inOrder(3, func(i int) {
			out, err := c.describe(t.Context(), "alias", ecs.WithAPIOptions(func(stack *middleware.Stack) error {
				return stack.Finalize.Insert(editStep(func(_ context.Context, in *middleware.FinalizeInput) {
					in.Request, _ = in.Request.(*smithyhttp.Request).SetStream(strings.NewReader(`{"tasks":["` + taskName(i) + `"]}`))
				}), "ComputePayloadHash", middleware.Before)
			}))
			if assert.NoError(t, err) {
				assert.Equal(t, sim.ItemARN("task", "default", taskName(i)), *out.Tasks[0].TaskArn)
			}
		})
		assert.Equal(t, ones(3), c.sizes())
	})
}
