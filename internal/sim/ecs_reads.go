package sim

import (
	"cmp"
	"encoding/json"
	"hash/crc32"
	"io"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Reads is a Backend that answers ECS's list reads and DescribeTaskDefinition.
// It has no state: an item's name says how it behaves.
//
//   - "missing-..." is a failure, and "omitted-..." is left out of the answer.
//   - "malformed-...", "forbidden-..." and "breaking-..." fail the whole request,
//     with InvalidParameterException, AccessDeniedException and a 500. So does the
//     cluster "missing", with ClusterNotFoundException, and a long ARN of another cluster.
//   - Any other item exists. It has stopped, and its tags show the request's
//     account, region and include list.
type Reads struct {
	// Sorted answers in the order of names, not that of the request.
	Sorted bool
}

type readList struct {
	asked, found, kind, arn string
	limit                   int
}

var readLists = map[string]readList{
	"DescribeTasks":              {"tasks", "tasks", "task", "taskArn", 100},
	"GetTaskProtection":          {"tasks", "protectedTasks", "task", "taskArn", 100},
	"DescribeServices":           {"services", "services", "service", "serviceArn", 10},
	"DescribeClusters":           {"clusters", "clusters", "cluster", "clusterArn", 100},
	"DescribeContainerInstances": {"containerInstances", "containerInstances", "container-instance", "containerInstanceArn", 100},
	"DescribeCapacityProviders":  {"capacityProviders", "capacityProviders", "capacity-provider", "capacityProviderArn", 10},
	"DescribeServiceDeployments": {"serviceDeploymentArns", "serviceDeployments", "service-deployment", "serviceDeploymentArn", 20},
	"DescribeServiceRevisions":   {"serviceRevisionArns", "serviceRevisions", "service-revision", "serviceRevisionArn", 20},
	"DescribeDaemonDeployments":  {"daemonDeploymentArns", "daemonDeployments", "daemon-deployment", "daemonDeploymentArn", 20},
	"DescribeDaemonRevisions":    {"daemonRevisionArns", "daemonRevisions", "daemon-revision", "daemonRevisionArn", 20},
}

// Items returns what a list read asks for.
func (c ECSCall) Items() (items []string) {
	var members map[string]json.RawMessage
	_ = json.Unmarshal(c.Body, &members)
	_ = json.Unmarshal(members[readLists[c.Operation].asked], &items)
	return items
}

// ItemARN returns the long ARN of an item, such as a "task".
func ItemARN(kind, cluster, name string) string {
	return "arn:aws:ecs:" + DefaultRegion + ":123456789012:" + path.Join(kind, cluster, name)
}

func (c Reads) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	reply, failure := c.answer(newECSCall(r, body))
	if failure != nil {
		WriteECSError(w, failure)
		return
	}
	body, _ = json.Marshal(reply)
	w.Header().Set("Content-Type", ecsContentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.Header().Set("X-Amz-Crc32", strconv.FormatUint(uint64(crc32.ChecksumIEEE(body)), 10))
	_, _ = w.Write(body)
}

func (c Reads) answer(call ECSCall) (document, *APIError) {
	var in struct {
		Cluster, TaskDefinition string
		Include                 []string
	}
	_ = json.Unmarshal(call.Body, &in)
	cluster, items := cmp.Or(in.Cluster, "default"), call.Items()
	tags := []document{{"key": call.Account + " " + call.Region, "value": strings.Join(in.Include, " ")}}
	list, isList := readLists[call.Operation]
	switch {
	case call.Operation == "DescribeTaskDefinition" && strings.HasPrefix(in.TaskDefinition, "missing-"):
		return nil, apiErrorf(http.StatusBadRequest, "ClientException", "Unable to describe task definition.")
	case call.Operation == "DescribeTaskDefinition":
		return document{"taskDefinition": document{"taskDefinitionArn": ItemARN("task-definition", "", in.TaskDefinition)}, "tags": tags}, nil
	case !isList:
		return document{}, nil
	case cluster == "missing":
		return nil, apiErrorf(http.StatusBadRequest, "ClusterNotFoundException", "Cluster not found.")
	case len(items) == 0 && call.Operation == "DescribeClusters":
		items = []string{"default"}
	case len(items) == 0 || len(items) > list.limit:
		return nil, apiErrorf(http.StatusBadRequest, "InvalidParameterException", "%s must have from 1 to %d items.", list.asked, list.limit)
	}
	if c.Sorted {
		slices.SortStableFunc(items, func(a, b string) int { return cmp.Compare(path.Base(a), path.Base(b)) })
	}

	found, failures := []document{}, []document{}
	for _, item := range items {
		name := path.Base(item)
		arn := ItemARN(list.kind, cluster, name)
		switch behaviour, _, _ := strings.Cut(name, "-"); {
		case behaviour == "malformed", item != name && item != arn:
			return nil, apiErrorf(http.StatusBadRequest, "InvalidParameterException", "Invalid identifier: %s", item)
		case behaviour == "forbidden":
			return nil, apiErrorf(http.StatusBadRequest, "AccessDeniedException", "Not authorized on resource: %s", item)
		case behaviour == "breaking":
			return nil, apiErrorf(http.StatusInternalServerError, "ServerException", "Could not read %s", item)
		case behaviour == "missing" && item == name:
			failures = append(failures, document{"arn": ItemARN(list.kind, "", name), "reason": "MISSING"})
		case behaviour == "missing":
			failures = append(failures, document{"arn": item, "reason": "MISSING"})
		case behaviour != "omitted":
			found = append(found, document{list.arn: arn, "lastStatus": "STOPPED", "tags": tags})
		}
	}
	return document{list.found: found, "failures": failures}, nil
}
