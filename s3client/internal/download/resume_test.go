package download

import (
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/evenkeel-go/evenkeel/hedging"
	"github.com/evenkeel-go/evenkeel/s3client/internal/throughput"
)

type quietOrigin struct{ Origin }

func (quietOrigin) Throttling() bool                          { return false }
func (quietOrigin) Failure(_ int64, err error) error          { return err }
func (quietOrigin) Stopped(time.Time, throughput.Cause, bool) {}

func TestSuspendedProcessIsNotAStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, writer := io.Pipe()
		b := NewBody(quietOrigin{}, Span{End: 1, Total: 1}, Source{Reader: reader, Closer: reader, Release: func() {}},
			Options{Policy: hedging.Off, Silences: new(hedging.Trigger), StallTimeout: time.Minute})
		b.Arm(t.Context())
		go func() {
			// An hour passes during a read, and the watchdog wakes before the reader does.
			synctest.Wait()
			b.mu.Lock()
			b.readSince, b.checkAt = b.readSince.Add(-time.Hour), b.checkAt.Add(-time.Hour)
			b.mu.Unlock()
			b.check()
			_, _ = writer.Write([]byte("v"))
			_ = writer.Close()
		}()
		got, err := io.ReadAll(b)
		assert.NoError(t, err)
		assert.Equal(t, "v", string(got))
	})
}
