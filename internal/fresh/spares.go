package fresh

import (
	"context"
	"net/http"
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
	route  *Route // that it was dialled by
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
func (h *host) takeSpare(route *Route) (conn *http.ClientConn) {
	s := &h.spares
	choice := len(h.lookups.latest()) > 1
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()

	for i, candidate := range s.ready {
		addr := candidate.route.Addr()
		suspect := choice && (slices.Contains(route.Avoid, addr) || route.Health.suspect(addr))
		if !suspect && candidate.conn.Err() == nil && candidate.expiry.Stop() {
			conn = candidate.conn
			route.reach(Dialling, addr)
			route.setSocket(candidate.route.socket)
			s.ready = slices.Delete(s.ready, i, i+1)
			break
		}
	}

	busy := now.Sub(s.takes[s.next]) < spareLife
	s.takes[s.next], s.next = now, (s.next+1)%busyTakes
	for busy && len(s.ready)+s.dialling < mostSpares {
		s.dialling++
		go h.dialSpare(&Route{Via: NewConnection, Health: route.Health, ByName: route.ByName})
	}
	return conn
}

func (h *host) dialSpare(route *Route) {
	ctx, cancel := context.WithTimeout(context.Background(), spareLife)
	defer cancel()
	request := &http.Request{Method: http.MethodGet, URL: h.url, Host: h.url.Host, Header: http.Header{}}
	conn, err := h.connect(request.WithContext(route.Attach(ctx)), route)

	s := &h.spares
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dialling--
	if err != nil {
		return
	}
	made := &spare{conn: conn, route: route}
	s.ready = append(s.ready, made)
	made.expiry = time.AfterFunc(spareLife, func() {
		s.mu.Lock()
		s.ready = slices.DeleteFunc(s.ready, func(other *spare) bool { return other == made })
		s.mu.Unlock()
		_ = conn.Close()
	})
}
