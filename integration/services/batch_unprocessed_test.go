package services

import (
	"context"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/aws/smithy-go/middleware"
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
