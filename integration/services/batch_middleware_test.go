package services

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	kinesistypes "github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	sqstypes "github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type writesByTable = map[string][]types.WriteRequest

func putOf(table string, value types.AttributeValue) writesByTable {
	return writesByTable{table: {{PutRequest: &types.PutRequest{Item: item{"v": value}}}}}
}

func putOfText(text string) writesByTable {
	return putOf("name", &types.AttributeValueMemberS{Value: text})
}

// leaveUnprocessedOnce has the first answer list the whole request, after some replacements.
func leaveUnprocessedOnce(j *job, list string, replacements ...string) (bodies *[]string) {
	bodies = new([]string)
	j.serve = func(r request) string {
		if *bodies = append(*bodies, r.body); len(*bodies) > 1 {
			return "{}"
		}
		return strings.NewReplacer(append(replacements, "RequestItems", list)...).Replace(r.body)
	}
	return bodies
}

// AWS's Database Encryption SDK encrypts first in Initialize, and restores unprocessed items last in Finalize.
func TestUnprocessedItemsNeverPassEncryptionBy(t *testing.T) {
	encrypt := middleware.InitializeMiddlewareFunc("encrypt", func(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (
		middleware.InitializeOutput, middleware.Metadata, error,
	) {
		in.Parameters = &dynamodb.BatchWriteItemInput{RequestItems: putOfText("ciphertext")}
		return next.HandleInitialize(ctx, in)
	})
	restore := middleware.FinalizeMiddlewareFunc("restore", func(ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler) (
		middleware.FinalizeOutput, middleware.Metadata, error,
	) {
		out, metadata, err := next.HandleFinalize(ctx, in)
		if answer, ok := out.Result.(*dynamodb.BatchWriteItemOutput); ok && len(answer.UnprocessedItems) > 0 {
			answer.UnprocessedItems = putOfText("plaintext")
		}
		return out, metadata, err
	})
	simulate(t, "BatchWriteItem", func(t *testing.T) {
		j := newJob(t, admitAll)
		bodies := leaveUnprocessedOnce(j, "UnprocessedItems")
		client := dynamodb.NewFromConfig(j.cfg, dynamodb.WithAPIOptions(
			func(s *middleware.Stack) error { return s.Initialize.Add(encrypt, middleware.Before) },
			func(s *middleware.Stack) error { return s.Finalize.Add(restore, middleware.After) }))
		out, err := client.BatchWriteItem(t.Context(), &dynamodb.BatchWriteItemInput{RequestItems: putOfText("plaintext")})
		require.NoError(t, err)
		assert.Equal(t, putOfText("plaintext"), out.UnprocessedItems)
		require.Len(t, *bodies, 1)
		assert.NotContains(t, (*bodies)[0], "plaintext")
	})
}

func TestOnlyTheInputsOwnEntriesAreSentAgain(t *testing.T) {
	const arn = "arn:aws:dynamodb:us-east-1:111122223333:table/name"
	list := func(values ...types.AttributeValue) types.AttributeValue {
		return &types.AttributeValueMemberL{Value: values}
	}
	number := func(n string) types.AttributeValue { return &types.AttributeValueMemberN{Value: n} }
	for label, tt := range map[string]struct {
		input    writesByTable
		from, to string
		isResent bool
	}{
		"a number spelled otherwise": {putOf("name", number("1.50")), "1.50", "15E-1", true},
		"a set in another order":     {putOf("name", &types.AttributeValueMemberNS{Value: []string{"2.0", "1"}}), `"2.0","1"`, `"1","2"`, true},
		"bytes":                      {putOf("name", &types.AttributeValueMemberBS{Value: [][]byte{{1}, {2}}}), `"AQ==","Ag=="`, `"Ag==","AQ=="`, true},
		"a table's name for its ARN": {putOf(arn, list(&types.AttributeValueMemberNULL{Value: true}, list())), arn, "name", true},
		"another number":             {putOf("name", number("1.50")), "1.50", "1.51", false},
		"text that is like a number": {putOfText("1.50"), "1.50", "1.5", false},
		"another type":               {putOfText("1"), `"S"`, `"N"`, false},
		"a list in another order":    {putOf("name", list(number("1"), number("2"))), `{"N":"1"},{"N":"2"}`, `{"N":"2"},{"N":"1"}`, false},
		"another table":              {putOfText("a"), `"name"`, `"other"`, false},
	} {
		simulate(t, label, func(t *testing.T) {
			j := newJob(t, admitAll)
			bodies := leaveUnprocessedOnce(j, "UnprocessedItems", tt.from, tt.to)
			out, err := dynamodb.NewFromConfig(j.cfg).BatchWriteItem(t.Context(), &dynamodb.BatchWriteItemInput{RequestItems: tt.input})
			require.NoError(t, err)
			first := (*bodies)[0]
			require.Contains(t, first, tt.from)
			if tt.isResent {
				assert.Equal(t, []string{first, first}, *bodies)
				assert.Empty(t, out.UnprocessedItems)
			} else {
				assert.Len(t, *bodies, 1)
				assert.Len(t, out.UnprocessedItems, 1)
			}
		})
	}
	simulate(t, "a read keeps its settings", func(t *testing.T) {
		j := newJob(t, admitAll)
		bodies := leaveUnprocessedOnce(j, "UnprocessedKeys", `"ConsistentRead":true`, `"ConsistentRead":false`)
		keys := map[string]types.KeysAndAttributes{"name": {Keys: []item{{"v": number("1")}}, ConsistentRead: new(true)}}
		_, err := dynamodb.NewFromConfig(j.cfg).BatchGetItem(t.Context(), &dynamodb.BatchGetItemInput{RequestItems: keys})
		require.NoError(t, err)
		require.Len(t, *bodies, 2)
		assert.Equal(t, (*bodies)[0], (*bodies)[1])
		assert.Len(t, keys["name"].Keys, 1)
	})
}

func TestAnInputThatMiddlewareChangesIsNotSentAgain(t *testing.T) {
	for label, change := range map[string]func(*kinesis.PutRecordsInput) *kinesis.PutRecordsInput{
		"an entry, in place": func(in *kinesis.PutRecordsInput) *kinesis.PutRecordsInput {
			in.Records[1].Data[0]++
			return in
		},
		"the stream, in place": func(in *kinesis.PutRecordsInput) *kinesis.PutRecordsInput {
			in.StreamName = new("tenant-" + *in.StreamName)
			return in
		},
		"the order, in a copy": func(in *kinesis.PutRecordsInput) *kinesis.PutRecordsInput {
			return &kinesis.PutRecordsInput{StreamName: name, Records: []kinesistypes.PutRecordsRequestEntry{in.Records[1], in.Records[0]}}
		},
	} {
		simulate(t, label, func(t *testing.T) {
			j := newJob(t, admitAll)
			j.serve = func(request) string {
				return `{"FailedRecordCount":1,"Records":[{"SequenceNumber":"1"},{"ErrorCode":"ProvisionedThroughputExceededException"}]}`
			}
			changer := middleware.SerializeMiddlewareFunc("change", func(ctx context.Context, in middleware.SerializeInput, next middleware.SerializeHandler) (
				middleware.SerializeOutput, middleware.Metadata, error,
			) {
				in.Parameters = change(in.Parameters.(*kinesis.PutRecordsInput))
				return next.HandleSerialize(ctx, in)
			})
			records := []kinesistypes.PutRecordsRequestEntry{{Data: []byte("a"), PartitionKey: name}, {Data: []byte("b"), PartitionKey: name}}
			out, err := kinesis.NewFromConfig(j.cfg).PutRecords(t.Context(), &kinesis.PutRecordsInput{StreamName: name, Records: records},
				kinesis.WithAPIOptions(func(s *middleware.Stack) error { return s.Serialize.Add(changer, middleware.Before) }))
			require.NoError(t, err)
			assert.EqualValues(t, 1, *out.FailedRecordCount)
			assert.Equal(t, 1, j.requests)
			assert.Contains(t, j.keel.Report().String(), "Middleware changes the input")
		})
	}
}

// Middleware that drops what it has passed before lets the first request through whole.
func TestEntriesThatMiddlewareDropsFromAResendStayRefused(t *testing.T) {
	for label, kept := range map[string]int{"one of two": 1, "all, with an answer of its own": 0} {
		simulate(t, label, func(t *testing.T) {
			j := newJob(t, admitAll)
			j.serve = func(request) string {
				return `{"Successful":[{"Id":"a"}],"Failed":[{"Id":"b","Code":"RequestThrottled"},{"Id":"c","Code":"RequestThrottled"}]}`
			}
			dropper := middleware.SerializeMiddlewareFunc("drop", func(ctx context.Context, in middleware.SerializeInput, next middleware.SerializeHandler) (
				middleware.SerializeOutput, middleware.Metadata, error,
			) {
				if j.requests > 0 && kept == 0 {
					return middleware.SerializeOutput{Result: &sqs.SendMessageBatchOutput{}}, middleware.Metadata{}, nil
				}
				if given := in.Parameters.(*sqs.SendMessageBatchInput); j.requests > 0 {
					given.Entries = given.Entries[:kept]
				}
				return next.HandleSerialize(ctx, in)
			})
			in := &sqs.SendMessageBatchInput{QueueUrl: name}
			for _, id := range []string{"a", "b", "c"} {
				in.Entries = append(in.Entries, sqstypes.SendMessageBatchRequestEntry{Id: &id, MessageBody: name})
			}
			out, err := sqs.NewFromConfig(j.cfg).SendMessageBatch(t.Context(), in,
				sqs.WithAPIOptions(func(s *middleware.Stack) error { return s.Serialize.Add(dropper, middleware.Before) }))
			require.NoError(t, err)
			assert.Equal(t, 1, j.requests)
			assert.Len(t, out.Successful, 1)
			require.Len(t, out.Failed, 2)
			assert.Equal(t, "RequestThrottled", *out.Failed[1].Code)
		})
	}
}

// interceptor is called after each attempt, or after the whole call.
type interceptor func(*smithyhttp.InterceptorContext) error

func (f interceptor) AfterAttempt(_ context.Context, in *smithyhttp.InterceptorContext) error {
	return f(in)
}

func (f interceptor) AfterExecution(_ context.Context, in *smithyhttp.InterceptorContext) error {
	return f(in)
}

// perAttempt adds middleware below the retry loop.
func perAttempt(cfg *aws.Config, around func(context.Context, middleware.FinalizeInput, middleware.FinalizeHandler) (middleware.FinalizeOutput, middleware.Metadata, error)) {
	cfg.APIOptions = append(cfg.APIOptions, func(s *middleware.Stack) error {
		return s.Finalize.Add(middleware.FinalizeMiddlewareFunc("own", around), middleware.After)
	})
}

func TestInterceptorsSeeEachRequestAndThenTheWholeBatch(t *testing.T) {
	simulate(t, "PutRecords", func(t *testing.T) {
		s := newBatchServer(t, putRecords)
		s.entryFault = refuse(map[string]int{four[1]: 1})
		var seen []string
		note := interceptor(func(in *smithyhttp.InterceptorContext) error {
			out := in.Output.(*kinesis.PutRecordsOutput)
			seen = append(seen, fmt.Sprint(len(in.Input.(*kinesis.PutRecordsInput).Records), len(out.Records), aws.ToInt32(out.FailedRecordCount)))
			return nil
		})
		s.cfg.Interceptors.AddAfterAttempt(note)
		s.cfg.Interceptors.AddAfterExecution(note)
		s.expect(t.Context(), t, "", "", "", "")
		assert.Equal(t, []string{"4 4 1", "1 1 0", "4 4 0"}, seen)
	})
}

func TestAResendIsJudgedByWhatReachedTheServer(t *testing.T) {
	for label, tt := range map[string]struct {
		sends bool
		err   error
		want  string
	}{
		"sent, and its answer replaced by an error": {true, assert.AnError, putRecords.failure},
		"stopped by an error":                       {false, assert.AnError, putRecords.throttle},
		"stopped by an answer that is made up":      {false, nil, putRecords.throttle},
	} {
		simulate(t, label, func(t *testing.T) {
			s := newBatchServer(t, putRecords)
			s.entryFault = refuse(map[string]int{four[1]: 1})
			perAttempt(&s.cfg, func(ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler) (middleware.FinalizeOutput, middleware.Metadata, error) {
				if len(s.requests) == 0 {
					return next.HandleFinalize(ctx, in)
				}
				if tt.sends {
					ctx, cancel := context.WithTimeout(ctx, batchLatency/2)
					defer cancel()
					_, _, _ = next.HandleFinalize(ctx, in)
				}
				return middleware.FinalizeOutput{Result: new(kinesis.PutRecordsOutput)}, middleware.Metadata{}, tt.err
			})
			s.expect(t.Context(), t, "", tt.want, "", "")
			time.Sleep(batchLatency)
		})
	}
}

func TestAnOutputThatMiddlewareCopiesKeepsNoEarlierRefusal(t *testing.T) {
	copier := middleware.FinalizeMiddlewareFunc("copy", func(ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler) (
		middleware.FinalizeOutput, middleware.Metadata, error,
	) {
		out, metadata, err := next.HandleFinalize(ctx, in)
		if err == nil {
			out.Result = new(*out.Result.(*sqs.SendMessageBatchOutput))
		}
		return out, metadata, err
	})
	simulate(t, "SendMessageBatch", func(t *testing.T) {
		j := newJob(t, admitAll)
		j.serve = func(r request) string {
			if r.nth == 1 {
				return `{"Failed":[{"Id":"a","Code":"RequestThrottled"}]}`
			}
			return `{"Successful":[{"Id":"a"}]}`
		}
		in := &sqs.SendMessageBatchInput{QueueUrl: name, Entries: []sqstypes.SendMessageBatchRequestEntry{{Id: new("a"), MessageBody: name}}}
		out, err := sqs.NewFromConfig(j.cfg).SendMessageBatch(t.Context(), in,
			sqs.WithAPIOptions(func(s *middleware.Stack) error { return s.Finalize.Add(copier, middleware.After) }))
		require.NoError(t, err)
		assert.Equal(t, 2, j.requests)
		assert.Len(t, out.Successful, 1)
		assert.Empty(t, out.Failed)
	})
}
