package fresh

import (
	"context"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	// While fresh connections are wanted often (busyTakes within spareLife),
	// mostSpares are dialled ahead, which takes the handshake off a hedge's path.
	mostSpares = 3
	busyTakes  = 6
	spareLife  = 2 * time.Second
)

type spare struct {
	conn   *http.ClientConn
	addr   netip.Addr
	expiry *time.Timer
}

// spares holds connections that have been dialled and never used.
type spares struct {
	mu       sync.Mutex
	ready    []*spare
	dialling int
	takes    [busyTakes]time.Time
	next     int
}

// takeSpare returns nil if no spare suits. Either way it dials more if they
// are in demand.
func (h *Host) takeSpare(avoid []netip.Addr) (conn *http.ClientConn, addr netip.Addr) {
	s := &h.spares
	choice := len(h.lookups.latest()) > 1
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()

	for i, candidate := range s.ready {
		suspect := choice && (slices.Contains(avoid, candidate.addr) || h.suspect(candidate.addr))
		if !suspect && candidate.conn.Err() == nil && candidate.expiry.Stop() {
			conn, addr = candidate.conn, candidate.addr
			s.ready = slices.Delete(s.ready, i, i+1)
			break
		}
	}

	busy := now.Sub(s.takes[s.next]) < spareLife
	s.takes[s.next], s.next = now, (s.next+1)%busyTakes
	for busy && len(s.ready)+s.dialling < mostSpares {
		s.dialling++
		go h.dialSpare()
	}
	return conn, addr
}

func (h *Host) dialSpare() {
	ctx, cancel := context.WithTimeout(context.Background(), spareLife)
	defer cancel()
	request := &http.Request{Method: http.MethodGet, URL: h.url, Host: h.url.Host, Header: http.Header{}}
	plan := &dialPlan{request: request.WithContext(ctx), watch: new(Watch)}
	conn, err := h.connect(ctx, plan)

	s := &h.spares
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dialling--
	if err != nil {
		return
	}
	made := &spare{conn: conn, addr: plan.watch.Addr()}
	s.ready = append(s.ready, made)
	made.expiry = time.AfterFunc(spareLife, func() {
		s.mu.Lock()
		s.ready = slices.DeleteFunc(s.ready, func(other *spare) bool { return other == made })
		s.mu.Unlock()
		_ = conn.Close()
	})
}
