package s3client_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/assert"

	"github.com/evenkeel-go/evenkeel/internal/sim"
)

func TestLongListingsAreNotHedgedAtTheDelayOfShortOnes(t *testing.T) {
	for name, tt := range map[string]struct {
		short    func(*s3.ListObjectsV2Input)
		requests int
	}{
		"one key":             {func(in *s3.ListObjectsV2Input) { in.MaxKeys = aws.Int32(1) }, 5},
		"by folder":           {func(in *s3.ListObjectsV2Input) { in.Delimiter = aws.String("/") }, 5},
		"with little to find": {func(in *s3.ListObjectsV2Input) { in.Prefix = aws.String("few/") }, 7},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newQuickRig(t, always(sim.S3Fault{Delay: 15 * time.Millisecond}))
				runJob(t, 4, 300, func(int) error { return r.list(t.Context(), tt.short) })
				r.setPlan(always(sim.S3Fault{Delay: 400 * time.Millisecond}))
				runJob(t, 1, 5, func(int) error { return r.list(t.Context()) })
				assert.Equal(t, 300+tt.requests, r.faults.Requests())
			})
		})
	}
}
