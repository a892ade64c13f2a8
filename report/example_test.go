package report_test

import (
	"fmt"
	"time"

	"github.com/evenkeel-go/evenkeel/report"
)

func ExampleMerge() {
	// These stand in for ecsclient.Report and s3client.Report.
	tasks := report.Report{Buckets: []report.Bucket{{
		Service: "ECS", Region: "eu-west-1", Name: "cluster resource read", Calls: 500,
		Waited: 9 * time.Minute, Blocked: 20 * time.Second, DocumentedRate: 20, CurrentRate: 20,
	}}}
	objects := report.Report{S3: &report.S3{Policy: "learned", Calls: 4000, HedgesSent: 52, HedgesWon: 41}}

	fmt.Print(report.Merge(tasks, objects))
	// Output:
	// Largest causes of lost time:
	// 1. Held back by ECS "cluster resource read": callers queued for 20s, with 0 throttles.
	//
	// SERVICE  WHERE      BUCKET                 CALLS  THROTTLES  WAITED  DOCUMENTED  CURRENT
	// ECS      eu-west-1  cluster resource read  500    0          9m0s    20/s        20/s
	//
	// S3: 4000 calls. Hedges (learned): 52 sent, 41 won, 0 denied. Downloads resumed: 0. Uploads cut: 0.
}
