package s3client_test

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evenkeel-go/evenkeel/internal/sim"
	"github.com/evenkeel-go/evenkeel/s3client"
)

// downFor fails all requests for a time, which begins after the first second.
func downFor(outage time.Duration, fault sim.S3Fault) plan {
	start := time.Now()
	return func(sim.S3Request) sim.S3Fault {
		if since := time.Since(start) - time.Second; since > 0 && since < outage {
			return fault
		}
		return sim.S3Fault{Delay: 100 * time.Millisecond}
	}
}

func TestShortOutageIsRiddenOut(t *testing.T) {
	const outage, callers, calls = 20 * time.Second, 8, 200
	for name, fault := range map[string]sim.S3Fault{
		"500": refuse(500, "InternalError"), "502": refuse(502, ""), "503": unavailable, "resets": {Drop: true},
	} {
		for kind, call := range map[string]func(*testing.T, *rig) func(int) error{
			"reads": func(t *testing.T, r *rig) func(int) error { return func(int) error { return r.head(t.Context(), "k") } },
			"parts": func(t *testing.T, r *rig) func(int) error {
				upload := r.newUpload(t)
				return func(i int) error { return errOf(r.part(t.Context(), upload, i+1, []byte("v"))) }
			},
		} {
			t.Run(name+" "+kind, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					r := newRigOn(t, sim.ServerOptions{PlainHTTP: true})
					r.seed("k", 1)
					send, start := call(t, r), time.Now()
					r.setPlan(downFor(outage, fault))
					runJob(t, callers, calls, send)
					assert.Less(t, time.Since(start), calls/callers*100*time.Millisecond+outage+5*time.Second)
					assert.Less(t, r.faults.Requests(), 2*calls, "only a trickle probes")
				})
			})
		}
	}
}

func TestWriteInDoubtDoesNotWaitOutAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newQuickRig(t, downFor(20*time.Second, refuse(500, "InternalError")))
		require.NoError(t, r.head(t.Context(), "k"))
		time.Sleep(time.Second)
		runJob(t, 8, 8, func(int) error {
			assert.ErrorAs(t, r.put(t.Context(), "k", nil), new(*s3client.AmbiguousWriteError))
			return nil
		})
		assert.Equal(t, 1+8*3, r.faults.Requests())
	})
}

func TestResolverThatDeniesAHostIsWaitedForOnlyIfTheHostHasServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, start := newQuickRig(t, always(sim.S3Fault{Delay: usualLatency})), time.Now()
		cfg := sim.HandlerConfig(r.faults)
		network := cfg.HTTPClient
		cfg.HTTPClient = smithyhttp.ClientDoFunc(func(req *http.Request) (*http.Response, error) {
			if req.URL.Host == "wrong.test" || time.Since(start)/time.Second == 1 {
				return nil, &net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}}
			}
			return network.Do(req)
		})
		r.connect(t, cfg)
		runJob(t, 1, 100, func(int) error { return r.put(t.Context(), "k", nil) })

		start = time.Now()
		wrong := &rig{Client: s3.New(r.Options(), func(o *s3.Options) { o.BaseEndpoint = aws.String("https://wrong.test") })}
		assert.ErrorAs(t, wrong.head(t.Context(), "k"), new(*net.DNSError))
		assert.Zero(t, time.Since(start))
	})
}

type unreadableFile struct{ *bytes.Reader }

func (f unreadableFile) Read(p []byte) (int, error) {
	if int64(f.Len()) < f.Size()/2 {
		return 0, assert.AnError
	}
	return f.Reader.Read(p)
}

func TestAFaultOfTheCallersOwnIsNoOutage(t *testing.T) {
	for name, edit := range map[string]func(*s3.PutObjectInput){
		"a file that cannot be read": func(in *s3.PutObjectInput) {
			in.Body = struct{ io.ReadSeeker }{unreadableFile{bytes.NewReader(make([]byte, mib))}}
		},
		"a header that cannot be sent": func(in *s3.PutObjectInput) { in.Metadata = map[string]string{"my key": "v"} },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t)
				require.NoError(t, r.put(t.Context(), "k", strings.NewReader("v")))
				for range 5 {
					err := r.put(t.Context(), "k", strings.NewReader("v"), edit)
					require.ErrorContains(t, err, "exceeded maximum number of attempts, 3")
					assert.NotErrorAs(t, err, new(*s3client.AmbiguousWriteError))
				}
			})
		})
	}
}
