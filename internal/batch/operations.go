// Package batch finds the entries that a service has refused inside a successful answer,
// makes the input that sends them again, and joins the answers. It works on the SDK's
// typed inputs and outputs by the names of their fields, and so links no client.
package batch

import "reflect"

// Operation describes one batch call. Paths such as "Delete.Objects" name fields.
type Operation struct {
	// Entries is the input's list, or DynamoDB's map of tables.
	Entries string

	// The output has one of these. Results has one for each entry, in order. Failures has
	// those that failed, matched by the fields in By. Unprocessed has the refused entries themselves.
	Results, Failures, Unprocessed string
	By                             []string

	// Code and Message are in a result or a failure. Count, if set, counts the failures.
	Code, Message, Count string
	// InDoubt is the service's code for an entry that may have been applied.
	InDoubt string
	// Target and Group are set where order is promised: within a group, if the target ends in ".fifo".
	Target, Group string
	// MayBeSize marks an operation that also leaves entries out of an answer that is too large.
	MayBeSize bool
}

func byPosition(entries, results, count string) *Operation {
	return &Operation{
		Entries: entries, Results: results, Count: count,
		Code: "ErrorCode", Message: "ErrorMessage", InDoubt: "InternalFailure",
	}
}

func byID(entries, target string) *Operation {
	return &Operation{
		Entries: entries, Failures: "Failed", By: []string{"Id"}, Target: target, Group: "MessageGroupId",
		Code: "Code", Message: "Message", InDoubt: "InternalError",
	}
}

type name struct{ service, operation string }

var operations = map[name]*Operation{
	{"DynamoDB", "BatchWriteItem"}: {Entries: "RequestItems", Unprocessed: "UnprocessedItems"},
	{"DynamoDB", "BatchGetItem"}:   {Entries: "RequestItems", Unprocessed: "UnprocessedKeys", MayBeSize: true},
	{"DynamoDB", "BatchExecuteStatement"}: {
		Entries: "Statements", Results: "Responses",
		Code: "Error.Code", Message: "Error.Message", InDoubt: "InternalServerError",
	},
	{"Kinesis", "PutRecords"}:               byPosition("Records", "Records", "FailedRecordCount"),
	{"Firehose", "PutRecordBatch"}:          byPosition("Records", "RequestResponses", "FailedPutCount"),
	{"EventBridge", "PutEvents"}:            byPosition("Entries", "Entries", "FailedEntryCount"),
	{"SQS", "SendMessageBatch"}:             byID("Entries", "QueueUrl"),
	{"SQS", "DeleteMessageBatch"}:           byID("Entries", ""),
	{"SQS", "ChangeMessageVisibilityBatch"}: byID("Entries", ""),
	{"SNS", "PublishBatch"}:                 byID("PublishBatchRequestEntries", "TopicArn"),
	{"S3", "DeleteObjects"}: {
		Entries: "Delete.Objects", Failures: "Errors", By: []string{"Key", "VersionId"},
		Code: "Code", Message: "Message", InDoubt: "InternalError",
	},
}

// Of returns nil unless the operation can refuse single entries.
func Of(serviceID, operation string) *Operation { return operations[name{serviceID, operation}] }

// Size counts an input's entries.
func (op *Operation) Size(input any) int { return size(field(reflect.ValueOf(input), op.Entries)) }

func size(entries reflect.Value) (n int) {
	switch entries.Kind() {
	case reflect.Slice:
		return entries.Len()
	case reflect.Struct:
		return size(entriesOf(entries))
	case reflect.Map:
		for _, table := range entries.Seq2() {
			n += size(table)
		}
	}
	return n
}
