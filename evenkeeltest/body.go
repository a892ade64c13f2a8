package evenkeeltest

import (
	"context"
	"io"
	"math"
	"net/http"
	"sync"

	smithytime "github.com/aws/smithy-go/time"
)

// bodyFault is drawn before the request goes on, so that the order in which answers
// come changes no draw.
type bodyFault struct {
	stalls, breaks bool
	at             int64 // modulo the body's length
}

func (c *Client) drawBodyFault(r *request) bodyFault {
	if r.service != s3ID || r.operation != "GetObject" {
		return bodyFault{}
	}
	return bodyFault{
		stalls: c.random.Chance(c.options.StalledBodies),
		breaks: c.random.Chance(c.options.BrokenBodies),
		at:     int64(c.random.IntN(math.MaxInt)),
	}
}

// disturb spares errors, and bodies that are empty or of unknown length.
func (c *Client) disturb(r *request, response *http.Response, fault bodyFault) {
	if !fault.stalls && !fault.breaks || response.StatusCode >= http.StatusMultipleChoices || response.ContentLength <= 0 {
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	strike := func() error {
		if fault.stalls {
			c.count(r, func(n *Counts) { n.StalledBodies++ })
			if err := smithytime.SleepWithContext(ctx, c.options.Delay); err != nil {
				return err
			}
		}
		if fault.breaks {
			c.count(r, func(n *Counts) { n.BrokenBodies++ })
			return io.ErrUnexpectedEOF
		}
		return io.EOF
	}
	body := response.Body
	response.Body = &faultyBody{
		Reader: io.MultiReader(io.LimitReader(body, fault.at%response.ContentLength), gap(sync.OnceValue(strike)), body),
		body:   body, endStall: cancel,
	}
}

// A gap lies between two parts of a body. Reading goes on if it returns io.EOF.
type gap func() error

func (g gap) Read([]byte) (int, error) { return 0, g() }

type faultyBody struct {
	io.Reader
	body     io.Closer
	endStall context.CancelFunc
}

func (b *faultyBody) Close() error {
	b.endStall()
	return b.body.Close()
}
