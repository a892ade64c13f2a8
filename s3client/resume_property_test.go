package s3client_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/evenkeel-go/evenkeel/internal/sim"
	"github.com/evenkeel-go/evenkeel/s3client"
)

type readCase struct {
	Size, First, End int
	Ranged, HTTP2    bool
	Faults           []sim.S3Fault
	OverwriteAt      int // request number, or 0
	Reads            []int
	Pause            time.Duration
}

func drawReadCase(t *rapid.T) readCase {
	c := readCase{Size: rapid.IntRange(1, 600*kib).Draw(t, "size"), Ranged: rapid.Bool().Draw(t, "ranged"), HTTP2: rapid.Bool().Draw(t, "http2")}
	c.End = c.Size
	if c.Ranged {
		c.First = rapid.IntRange(0, c.Size-1).Draw(t, "first")
		c.End = rapid.IntRange(c.First+1, c.Size).Draw(t, "end")
	}
	waits := rapid.SampledFrom([]time.Duration{0, 0, time.Second, 2 * time.Second, 2100 * time.Millisecond, 4 * time.Second, sim.Forever})
	c.Faults = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) sim.S3Fault {
		return sim.S3Fault{Delay: waits.Draw(t, "delay"), Reply: sim.BodyFault{
			At: int64(rapid.IntRange(0, (c.End-c.First)/2).Draw(t, "at")), Stall: waits.Draw(t, "stall"), Break: rapid.Bool().Draw(t, "break"),
		}}
	}), 0, 3).Draw(t, "faults")
	c.OverwriteAt = rapid.IntRange(0, 6).Draw(t, "overwrite")
	c.Reads = rapid.SliceOfN(rapid.IntRange(0, 64*kib), 1, 4).Draw(t, "reads")
	c.Reads = append(c.Reads, 4*kib)
	c.Pause = rapid.SampledFrom([]time.Duration{0, time.Millisecond, 3 * time.Second}).Draw(t, "pause")
	return c
}

func TestBytesAreOneVersionsOrTheReadFails(t *testing.T) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		require.NoError(t, seed.Value.Set("1"))
	}
	rapid.Check(t, func(rt *rapid.T) {
		c := drawReadCase(rt)
		var err error
		synctest.Test(t, func(t *testing.T) { err = c.run(t) })
		require.NoError(rt, err)
	})
}

func (c readCase) run(t *testing.T) error {
	r := newRigOn(t, sim.ServerOptions{Addresses: 4, HTTP2: c.HTTP2, PlainHTTP: !c.HTTP2})
	versions := [][]byte{r.seed("k", c.Size), randomBytes(c.Size)}
	r.setPlan(func(req sim.S3Request) (fault sim.S3Fault) {
		if req.Seq == c.OverwriteAt {
			r.store.Put(bucket, "k", versions[1])
		}
		if req.Seq <= len(c.Faults) {
			fault = c.Faults[req.Seq-1]
		}
		return fault
	})

	in := &s3.GetObjectInput{Bucket: aws.String(bucket), Key: aws.String("k")}
	if c.Ranged {
		in.Range = aws.String(fmt.Sprintf("bytes=%d-%d", c.First, c.End-1))
	}
	out, err := r.GetObject(t.Context(), in)
	if err != nil {
		return err
	}
	defer func() { _ = out.Body.Close() }()
	var got []byte
	for i := 0; err == nil; i++ {
		buffer := make([]byte, c.Reads[i%len(c.Reads)])
		var n int
		n, err = out.Body.Read(buffer)
		got = append(got, buffer[:n]...)
		time.Sleep(c.Pause)
	}

	_, changed := errors.AsType[*s3client.ObjectChangedError](err)
	switch {
	case !bytes.HasPrefix(versions[0][c.First:c.End], got) && !bytes.HasPrefix(versions[1][c.First:c.End], got):
		return errors.New("the bytes belong to no one version")
	case errors.Is(err, io.EOF) && len(got) != c.End-c.First:
		return fmt.Errorf("a clean end after %d bytes", len(got))
	case errors.Is(err, io.EOF), changed && c.OverwriteAt > 1:
		return nil
	}
	return err
}
