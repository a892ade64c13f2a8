package evenkeeltest

import (
	"bytes"
	"encoding/json"
	"regexp"

	"github.com/evenkeel-go/evenkeel/adaptive"
	"github.com/evenkeel-go/evenkeel/internal/quota"
)

// listItems gives, for each list that a table charges by, what starts an item on the wire.
var listItems = map[string]string{"InstanceIds": "InstanceId.", "ChangeBatch.Changes": "<Change>"}

func (r *request) tokens(q *quota.Quota) int {
	cost := q.Costs[r.operation]
	if item := listItems[cost.List]; item != "" {
		return max(1, bytes.Count(r.body, []byte(item)))
	}
	return max(1, int(cost.Tokens))
}

// resource names what a quota is counted for, such as a Kinesis stream. It is
// empty for a quota of the whole account.
func (r *request) resource(q *quota.Quota) string {
	var in map[string]json.RawMessage
	if len(q.Scope) == 0 || json.Unmarshal(r.body, &in) != nil {
		return ""
	}
	for _, field := range q.Scope {
		if value, ok := in[field]; ok {
			return string(value)
		}
	}
	return ""
}

var ec2Narrowed = regexp.MustCompile(`(^|&)(Filter\.|MaxResults=|NextToken=|\w+Id\.)`)

// standIn returns a quota for the common calls whose table gives no figure,
// because it depends on more than the operation. For others it returns q.
func (r *request) standIn(table *quota.Table, q *quota.Quota) *quota.Quota {
	switch {
	case q.Limit.Rate > 0:
		return q
	case r.service == kmsID && (r.operation == "Encrypt" || r.operation == "Decrypt" || r.operation == "ReEncrypt"):
		return table.Named("symmetric")
	case r.service == ec2ID && ec2Narrowed.Match(r.body):
		return &quota.Quota{Name: q.Name, Limit: adaptive.Limit{Burst: 100, Rate: 20}}
	case r.service == ec2ID:
		return &quota.Quota{Name: q.Name + " unfiltered", Limit: adaptive.Limit{Burst: 50, Rate: 10}}
	}
	return q
}
