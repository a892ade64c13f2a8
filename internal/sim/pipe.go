package sim

import (
	"bytes"
	"cmp"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

const pipeCapacity = 256 << 10

// stream is one direction of a pipe. It waits on a sync.Cond, which synctest
// counts as idle.
type stream struct {
	mu             sync.Mutex
	changed        sync.Cond
	buffer         bytes.Buffer
	reader, writer streamEnd
	capacity       int

	// With a link, the buffer is the sender's, and a piece of it must cross to be read.
	direction *direction
	piece     int
	arrival   time.Time
}

type streamEnd struct {
	closed   bool
	deadline time.Time
}

func (e *streamEnd) err() error {
	switch {
	case e.closed:
		return net.ErrClosed
	case !e.deadline.IsZero() && !time.Now().Before(e.deadline):
		return os.ErrDeadlineExceeded
	}
	return nil
}

func newStream(d *direction) *stream {
	s := &stream{capacity: pipeCapacity, direction: d}
	if d != nil {
		s.capacity = cmp.Or(d.link.Buffer, pipeCapacity)
	}
	s.changed.L = &s.mu
	return s
}

func (s *stream) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.changed.Broadcast()
}

func (s *stream) waitLocked(deadline time.Time) {
	if !deadline.IsZero() {
		defer time.AfterFunc(time.Until(deadline), func() { s.update(func() {}) }).Stop()
	}
	s.changed.Wait()
}

// pipeConn is like a TCP connection: writes are buffered, and what was written
// before a Close can still be read.
type pipeConn struct {
	in, out       *stream
	local, remote *net.TCPAddr
	onClose       func()
}

func newPipe(clientAddr, serverAddr *net.TCPAddr, link *Link) (client, server *pipeConn) {
	up, down := newStream(link.direction(0)), newStream(link.direction(1))
	return &pipeConn{in: down, out: up, local: clientAddr, remote: serverAddr},
		&pipeConn{in: up, out: down, local: serverAddr, remote: clientAddr}
}

func (c *pipeConn) Read(p []byte) (int, error) {
	s := c.in
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		wake := s.reader.deadline
		switch err := s.reader.err(); {
		case err != nil:
			return 0, c.opError("read", err)
		case s.direction != nil && s.buffer.Len() > 0 && len(p) > 0:
			if s.piece == 0 {
				s.piece, s.arrival = s.direction.carry(s.buffer.Len())
			}
			if !time.Now().Before(s.arrival) {
				n, _ := s.buffer.Read(p[:min(len(p), s.piece)])
				if s.piece -= n; s.buffer.Len() <= s.capacity*2/3 {
					s.changed.Broadcast()
				}
				return n, nil
			}
			if wake.IsZero() || s.arrival.Before(wake) {
				wake = s.arrival
			}
		case s.buffer.Len() > 0 || len(p) == 0:
			s.changed.Broadcast()
			return s.buffer.Read(p)
		case s.writer.closed:
			return 0, io.EOF
		}
		s.waitLocked(wake)
	}
}

func (c *pipeConn) Write(p []byte) (int, error) {
	s := c.out
	s.mu.Lock()
	defer s.mu.Unlock()
	for written, blocked := 0, false; ; blocked = true {
		if err := s.writer.err(); err != nil {
			return written, c.opError("write", err)
		}
		if s.reader.closed {
			return written, c.opError("write", syscall.EPIPE)
		}
		// As on Linux, a writer that has blocked goes on only when a third of the buffer is free.
		asleep := blocked && s.direction != nil && s.buffer.Len() > s.capacity*2/3
		if n := min(len(p)-written, s.capacity-s.buffer.Len()); n > 0 && !asleep {
			s.buffer.Write(p[written : written+n])
			written += n
			s.changed.Broadcast()
		}
		if written == len(p) {
			return written, nil
		}
		s.waitLocked(s.writer.deadline)
	}
}

func (c *pipeConn) Close() error {
	c.in.update(func() { c.in.reader.closed = true })
	c.out.update(func() { c.out.writer.closed = true })
	if c.onClose != nil {
		c.onClose()
	}
	return nil
}

func (c *pipeConn) SetDeadline(t time.Time) error {
	_ = c.SetReadDeadline(t)
	return c.SetWriteDeadline(t)
}

func (c *pipeConn) SetReadDeadline(t time.Time) error {
	c.in.update(func() { c.in.reader.deadline = t })
	return nil
}

func (c *pipeConn) SetWriteDeadline(t time.Time) error {
	c.out.update(func() { c.out.writer.deadline = t })
	return nil
}

func (c *pipeConn) LocalAddr() net.Addr  { return c.local }
func (c *pipeConn) RemoteAddr() net.Addr { return c.remote }

func (c *pipeConn) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: "tcp", Source: c.local, Addr: c.remote, Err: err}
}
