package redis_test

import (
	"bytes"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/localserver"
)

// startRelay returns a URL that leads to the server, and a channel that closes once the relay has
// cut the first connection to send the marker. It cuts at the marker, or with loseReply when the
// server answers. Package testproxy cannot do this, since it speaks PostgreSQL's protocol.
func startRelay(t *testing.T, server *localserver.Redis, marker string, loseReply bool) (url string, cut <-chan struct{}) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	r := &relay{marker: []byte(marker), loseReply: loseReply, cut: make(chan struct{})}
	var links sync.WaitGroup
	links.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			links.Go(func() {
				defer func() { _ = client.Close() }()
				if upstream, err := new(net.Dialer).DialContext(t.Context(), "tcp", server.Addr()); err == nil {
					r.serve(client, upstream)
				}
			})
		}
	})
	t.Cleanup(func() { _ = listener.Close(); links.Wait() })
	return "redis://" + listener.Addr().String(), r.cut
}

type relay struct {
	marker    []byte
	loseReply bool
	struck    atomic.Bool
	cut       chan struct{}
}

func (r *relay) serve(client, server net.Conn) {
	var doomed atomic.Bool
	var requests sync.WaitGroup
	requests.Go(func() {
		var seen []byte
		_, _ = io.Copy(writerFunc(func(data []byte) (int, error) {
			seen = append(seen[max(len(seen)-len(r.marker), 0):], data...) // a read can split the marker
			if at := bytes.Index(seen, r.marker); at >= 0 && !r.struck.Swap(true) {
				doomed.Store(true)
				if !r.loseReply {
					_, _ = server.Write(data[:max(at-len(seen)+len(data), 0)])
					return 0, net.ErrClosed
				}
			}
			return server.Write(data)
		}), client)
		_ = server.Close()
	})
	_, _ = io.Copy(writerFunc(func(data []byte) (int, error) {
		if doomed.Load() {
			return 0, net.ErrClosed
		}
		return client.Write(data)
	}), server)
	_ = client.Close()
	requests.Wait()
	if doomed.Load() {
		close(r.cut)
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }
