// Package testproxy puts a faulty network between a test and its own PostgreSQL, on
// loopback. It reads the wire protocol, so connections must not use TLS.
package testproxy

import (
	"context"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// Proxy passes connections on to a server until it is told to fail. It is safe for
// concurrent use.
type Proxy struct {
	// URL leads to the database through the proxy.
	URL string

	target   string
	listener net.Listener
	pumps    sync.WaitGroup
	trap     atomic.Pointer[trap]
	narrows  narrows

	mu       sync.Mutex
	links    map[*link]struct{}
	dropping bool
	closed   bool
}

// New starts a proxy to the server of a database URL, until the test ends.
//
// Closing a pool waits for its silent connections, so after Drop call Cut before that.
func New(t testing.TB, databaseURL string) *Proxy {
	t.Helper()
	u, err := url.Parse(databaseURL)
	require.NoError(t, err)
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	p := &Proxy{target: u.Host, listener: listener, links: map[*link]struct{}{}}
	u.Host = listener.Addr().String()
	p.URL = u.String()
	p.pumps.Go(p.accept)
	t.Cleanup(p.close)
	return p
}

// Drop silences every open connection for good, and those opened before Resume. Neither
// side is told, not even when the other hangs up.
func (p *Proxy) Drop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropping = true
	for l := range p.links {
		l.silent.Store(true)
	}
}

// Resume lets new connections work again. Silenced ones stay silent.
func (p *Proxy) Resume() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropping = false
}

// Cut closes every open connection, silenced or not, on both sides.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		l.close()
	}
	clear(p.links)
}

// CutBeforeCommit closes the next connection that sends COMMIT, before the server gets
// it: the transaction rolls back. The channel closes when that has happened. It replaces
// an earlier request that has not struck.
func (p *Proxy) CutBeforeCommit() <-chan struct{} { return p.arm(beforeCommit) }

// CutAfterCommit is CutBeforeCommit, except that the server commits and its answer is lost.
func (p *Proxy) CutAfterCommit() <-chan struct{} { return p.arm(afterCommit) }

type moment int

const (
	beforeCommit moment = iota
	afterCommit
)

type trap struct {
	at     moment
	sprung chan struct{}
}

func (p *Proxy) arm(at moment) <-chan struct{} {
	t := &trap{at: at, sprung: make(chan struct{})}
	p.trap.Store(t)
	return t.sprung
}

// spring cuts the link, and reports so, if a trap is set for this moment.
func (p *Proxy) spring(at moment, l *link) bool {
	t := p.trap.Load()
	if t == nil || t.at != at || !p.trap.CompareAndSwap(t, nil) {
		return false
	}
	l.close()
	close(t.sprung)
	return true
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.pumps.Go(func() { p.serve(client) })
	}
}

func (p *Proxy) serve(client net.Conn) {
	server, err := new(net.Dialer).DialContext(context.Background(), "tcp", p.target)
	if err != nil {
		_ = client.Close()
		return
	}
	// The system would grow this buffer until it hides a slow or frozen client from the server.
	_ = server.(*net.TCPConn).SetReadBuffer(256 << 10)
	l := &link{client: client, server: server, narrows: &p.narrows}
	p.mu.Lock()
	if p.closed {
		l.close()
	}
	l.silent.Store(p.dropping)
	p.links[l] = struct{}{}
	p.mu.Unlock()

	var both sync.WaitGroup
	both.Go(func() { l.toServer(func() bool { return p.spring(beforeCommit, l) }) })
	both.Go(func() { l.toClient(func() bool { return p.spring(afterCommit, l) }) })
	both.Wait()

	l.close()
	p.mu.Lock()
	delete(p.links, l)
	p.mu.Unlock()
}

func (p *Proxy) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	_ = p.listener.Close()
	p.Cut()
	p.pumps.Wait()
}
