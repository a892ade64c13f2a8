// Command oldsdk is built by .ci/consume with a Secrets Manager module that
// ignores ServiceOptions. With evenkeel.Install it must work, unpaced. With a
// user's own table it must fail loudly. With either's Apply it must be paced.
package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"

	"github.com/evenkeel-go/evenkeel"
	"github.com/evenkeel-go/evenkeel/middleware"
	"github.com/evenkeel-go/evenkeel/report"
)

const throttles = 4 // more than the plain SDK outlasts

type pacer interface {
	Apply(serviceID string, options any)
	Report() report.Report
}

func main() {
	var toRefuse atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if toRefuse.Add(-1) >= 0 {
			w.Header().Set("X-Amzn-Errortype", "ThrottlingException")
			w.WriteHeader(http.StatusBadRequest)
		}
		fmt.Fprint(w, "{}")
	}))
	defer server.Close()

	cfg := aws.Config{Region: "us-east-1", BaseEndpoint: &server.URL, Credentials: aws.AnonymousCredentials{}}
	list := func(refusals int64, pacers ...pacer) error {
		toRefuse.Store(refusals)
		_, err := secretsmanager.NewFromConfig(cfg, func(o *secretsmanager.Options) {
			for _, p := range pacers {
				p.Apply(secretsmanager.ServiceID, o)
			}
		}).ListSecrets(context.Background(), nil)
		return err
	}
	outlast := func(pacers ...pacer) {
		if err := list(throttles, pacers...); err != nil {
			log.Fatalf("with %T.Apply: %v", pacers[0], err)
		}
		if got := pacers[0].Report().Buckets[0].Throttles; got != throttles {
			log.Fatalf("with %T.Apply: the report has %d throttles, want %d", pacers[0], got, throttles)
		}
		fmt.Printf("with %T.Apply, it outlasts %d throttles\n", pacers[0], throttles)
	}

	keel, err := evenkeel.Install(&cfg)
	if err != nil {
		log.Fatal(err)
	}
	if err := list(0); err != nil || len(keel.Report().Buckets) != 0 {
		log.Fatalf("with Install alone: error %v and report %v, want an unpaced call that works", err, keel.Report())
	}
	fmt.Println("with Install alone, an old module works, unpaced")
	outlast(keel)

	own, err := middleware.Install(&cfg, secretsmanager.ServiceID)
	if err != nil {
		log.Fatal(err)
	}
	for _, pacers := range [][]pacer{nil, {keel}} {
		if err = list(throttles, pacers...); err == nil || !strings.Contains(err.Error(), "not paced") || toRefuse.Load() != throttles {
			log.Fatalf("without the table's Apply: error %v, want a refusal and no request", err)
		}
	}
	fmt.Println("with a user's table, it fails with:", err)
	outlast(own, keel)
}
