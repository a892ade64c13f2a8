package sim

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// document is a JSON object, most of whose fields are only stored and repeated.
type document map[string]any

func (d document) text(field string) string {
	value, _ := d[field].(string)
	return value
}

// name reads a field that holds a name or an ARN.
func (d document) name(field string) string { return path.Base(cmp.Or(d.text(field), "default")) }

func (d document) with(fields document) document {
	merged := document{}
	maps.Copy(merged, d)
	maps.Copy(merged, fields)
	return merged
}

// Catalog is an ECS backend that keeps clusters, services and task definitions, and
// leaves tasks to a [Tasks]. It is lenient: a task or service needs no cluster or
// definition, and a service is steady at once, though it starts no task.
type Catalog struct {
	tasks *Tasks

	mu sync.Mutex
	// resources is keyed by the end of the ARN, such as "service/default/web". A
	// stored document never changes.
	resources map[string]document
	revisions map[string]int // by family
}

// NewCatalog returns an empty catalog.
func NewCatalog(tasks *Tasks) *Catalog {
	return &Catalog{tasks: tasks, resources: map[string]document{}, revisions: map[string]int{}}
}

// catalogCall is one request, which runs under the catalog's lock.
type catalogCall struct {
	*Catalog
	in        document
	arnPrefix string
}

func (c *Catalog) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	request := newECSCall(r, body)
	call := catalogCall{Catalog: c, arnPrefix: "arn:aws:ecs:" + request.Region + ":123456789012:"}
	if err != nil || json.Unmarshal(body, &call.in) != nil {
		WriteECSError(w, apiErrorf(http.StatusBadRequest, "SerializationException", "the body is not JSON"))
		return
	}
	c.mu.Lock()
	status, out := call.answer(request.Operation, r)
	c.mu.Unlock()
	w.Header().Set("Content-Type", ecsContentType)
	w.WriteHeader(status)
	_, _ = io.Copy(w, jsonOf(out))
}

func jsonOf(d document) io.Reader { return bytes.NewReader(must(json.Marshal(d))) }

func (c catalogCall) answer(operation string, r *http.Request) (status int, out document) {
	cluster := "cluster/" + c.in.name("cluster")
	services := "service/" + c.in.name("cluster") + "/"
	switch operation {
	case "RunTask", "DescribeTasks", "ListTasks", "StopTask":
		return c.answerForTasks(operation, r)

	case "CreateCluster":
		name := c.in.name("clusterName")
		return c.put("cluster", "cluster/"+name, c.in.with(document{"clusterName": name, "status": "ACTIVE"}))
	case "DescribeClusters":
		return c.describe("clusters", "cluster/")
	case "ListClusters":
		return c.list("clusterArns", "cluster/", 100)
	case "DeleteCluster":
		return c.change("cluster", cluster, "ClusterNotFoundException", document{"status": "INACTIVE"})

	case "CreateService":
		created := c.in.with(steady(c.in)).with(document{"clusterArn": c.arnPrefix + cluster, "status": "ACTIVE"})
		return c.put("service", services+c.in.name("serviceName"), created)
	case "UpdateService":
		id := services + c.in.name("service")
		return c.change("service", id, "ServiceNotFoundException", c.in.with(steady(c.resources[id].with(c.in))))
	case "DescribeServices":
		return c.describe("services", services)
	case "ListServices":
		return c.list("serviceArns", services, 10)
	case "DeleteService":
		return c.change("service", services+c.in.name("service"), "ServiceNotFoundException", document{"status": "INACTIVE"})

	case "RegisterTaskDefinition":
		family := c.in.text("family")
		c.revisions[family]++
		return c.put("taskDefinition", c.definitionID(family), c.in.with(document{"revision": c.revisions[family], "status": "ACTIVE"}))
	case "DescribeTaskDefinition":
		return c.change("taskDefinition", c.definitionID(c.in.name("taskDefinition")), "ClientException", nil)
	case "DeregisterTaskDefinition":
		return c.change("taskDefinition", c.definitionID(c.in.name("taskDefinition")), "ClientException", document{"status": "INACTIVE"})
	case "ListTaskDefinitions":
		family := c.in.text("familyPrefix")
		if family != "" {
			family += ":" // ECS takes the whole name, in spite of the field's
		}
		return c.list("taskDefinitionArns", "task-definition/"+family, 100)
	}
	return http.StatusNotImplemented, document{"__type": errNotImplemented.Code, "message": "The simulator lacks " + operation + "."}
}

// steady holds what the SDK's waiter looks for in a service.
func steady(service document) document {
	count, _ := service["desiredCount"].(float64)
	counts := document{"desiredCount": count, "runningCount": count}
	return counts.with(document{"deployments": []document{counts.with(document{"status": "PRIMARY", "rolloutState": "COMPLETED"})}})
}

// definitionID takes a family alone for its latest revision.
func (c catalogCall) definitionID(name string) string {
	if !strings.Contains(name, ":") {
		name = fmt.Sprintf("%s:%d", name, max(1, c.revisions[name]))
	}
	return "task-definition/" + name
}

func (c catalogCall) put(kind, id string, resource document) (int, document) {
	c.resources[id] = resource.with(document{kind + "Arn": c.arnPrefix + id})
	return http.StatusOK, document{kind: c.resources[id]}
}

func (c catalogCall) change(kind, id, missingCode string, fields document) (int, document) {
	if c.resources[id] == nil {
		return http.StatusBadRequest, document{"__type": missingCode, "message": id + " was not found."}
	}
	return c.put(kind, id, c.resources[id].with(fields))
}

func (c catalogCall) describe(field, prefix string) (int, document) {
	var found, failures []document
	names, _ := c.in[field].([]any)
	if len(names) == 0 {
		names = []any{"default"}
	}
	for _, name := range names {
		id := prefix + path.Base(fmt.Sprint(name))
		if resource := c.resources[id]; resource != nil {
			found = append(found, resource)
		} else {
			failures = append(failures, document{"arn": c.arnPrefix + id, "reason": "MISSING"})
		}
	}
	return http.StatusOK, document{field: found, "failures": failures}
}

func (c catalogCall) list(field, prefix string, pageSize int) (int, document) {
	var arns []string
	for id, resource := range c.resources {
		if strings.HasPrefix(id, prefix) && resource.text("status") == cmp.Or(c.in.text("status"), "ACTIVE") {
			arns = append(arns, c.arnPrefix+id)
		}
	}
	slices.SortFunc(arns, inListOrder)
	if token := c.in.text("nextToken"); token != "" {
		from, _ := slices.BinarySearchFunc(arns, token, inListOrder)
		arns = arns[from:]
	}
	if asked, _ := c.in["maxResults"].(float64); asked >= 1 {
		pageSize = int(min(asked, 100))
	}
	if len(arns) > pageSize {
		return http.StatusOK, document{field: arns[:pageSize], "nextToken": arns[pageSize]}
	}
	return http.StatusOK, document{field: arns}
}

// inListOrder sorts ARNs by name, and then revision 9 before revision 10.
func inListOrder(a, b string) int {
	nameA, revisionA, _ := strings.Cut(path.Base(a), ":")
	nameB, revisionB, _ := strings.Cut(path.Base(b), ":")
	numberA, _ := strconv.Atoi(revisionA)
	numberB, _ := strconv.Atoi(revisionB)
	return cmp.Or(cmp.Compare(nameA, nameB), cmp.Compare(numberA, numberB))
}
