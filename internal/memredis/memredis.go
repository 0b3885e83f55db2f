// Package memredis runs miniredis without sockets and with keys that expire by
// the clock, so that it also works inside testing/synctest.
package memredis

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
)

// replyBacklog is how many chunks of replies a connection buffers.
const replyBacklog = 4096

// A Server is an in-memory Redis that ends with its test.
type Server struct {
	*miniredis.Miniredis
	t     testing.TB
	pumps sync.WaitGroup

	mu    sync.Mutex
	down  bool
	conns map[*conn]bool
}

// Start returns a running Server.
func Start(t testing.TB) *Server {
	s := &Server{Miniredis: miniredis.NewMiniRedis(), t: t, conns: map[*conn]bool{}}
	s.ClockTTL(true)
	t.Cleanup(func() {
		s.SetDown(true)
		s.Close()
		s.pumps.Wait()
	})
	return s
}

// Client returns a new client, which is closed when the test ends.
func (s *Server) Client() *redis.Client {
	// The address is never dialled, but go-redis would look a host name up, which a bubble forbids.
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0", Dialer: s.dial})
	s.t.Cleanup(func() { _ = client.Close() })
	return client
}

// SetDown makes the server unreachable, or reachable again. Its data stays, and goes on expiring.
func (s *Server) SetDown(down bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.down = down; down {
		for c := range s.conns {
			_ = c.Close()
		}
	}
}

func (s *Server) dial(context.Context, string, string) (net.Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	replies, feed := net.Pipe()
	if s.down {
		// A refused dial would start go-redis's own redialling, which outlives
		// the client by up to a second and so fails a synctest bubble.
		_ = feed.Close()
		return &conn{Conn: replies, replies: replies}, nil
	}
	server, err := s.Dial()
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: server, replies: replies}
	s.conns[c] = true

	// miniredis's pipe has no buffer, so a long pipeline would deadlock against its own replies.
	chunks := make(chan []byte, replyBacklog)
	s.pumps.Go(func() {
		defer close(chunks)
		for buffer := make([]byte, 4096); ; {
			n, err := server.Read(buffer)
			if err != nil {
				return
			}
			chunks <- bytes.Clone(buffer[:n])
		}
	})
	s.pumps.Go(func() {
		for chunk := range chunks {
			_, _ = feed.Write(chunk) // once the client has gone, this only drains
		}
		_ = feed.Close()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.conns, c)
	})
	return c, nil
}

// A conn writes straight to the server and reads its replies through a buffer.
type conn struct {
	net.Conn
	replies net.Conn
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.replies.Read(p)
	return n, asReset(err)
}

func (c *conn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	return n, asReset(err)
}

func (c *conn) SetReadDeadline(t time.Time) error  { return asReset(c.replies.SetReadDeadline(t)) }
func (c *conn) SetWriteDeadline(t time.Time) error { return asReset(c.Conn.SetWriteDeadline(t)) }

func (c *conn) Close() error {
	_ = c.replies.Close()
	return c.Conn.Close()
}

// asReset makes a closed pipe look like a network failure, which go-redis retries.
func asReset(err error) error {
	if errors.Is(err, io.ErrClosedPipe) {
		return &net.OpError{Op: "use", Net: "memory", Err: syscall.ECONNRESET}
	}
	return err
}
