package endpoints

import (
	"errors"
	"net"
	"net/http"
	"net/netip"
	"syscall"
	"time"

	"code.dny.dev/ssrf"

	"github.com/watermill-outbox/outbox/internal/posting"
)

// errPrivate leaves the address out, since a customer could map a private network by its names.
var errPrivate = errors.New("the URL leads to an address that is not public")

// guard is the rule on addresses.
type guard struct{ rule *ssrf.Guardian }

func newGuard(allow []netip.Prefix) guard {
	var v4, v6 []netip.Prefix
	for _, prefix := range allow {
		if prefix.Addr().Is4() {
			v4 = append(v4, prefix)
		} else {
			v6 = append(v6, prefix)
		}
	}
	return guard{ssrf.New(ssrf.WithAllowedV4Prefixes(v4...), ssrf.WithAllowedV6Prefixes(v6...))}
}

func (g guard) check(address netip.Addr) error {
	if !address.IsValid() || g.rule.SafeAddr(address.Unmap()) != nil {
		return errPrivate
	}
	return nil
}

// checkLiteral judges a URL's host if it is an address. Behind a proxy, nothing else does.
func (g guard) checkLiteral(host string) error {
	if address, err := netip.ParseAddr(host); err == nil {
		return g.check(address)
	}
	return nil
}

// control is called for each address that a name resolves to, just before it is dialled.
func (g guard) control(_, address string, _ syscall.RawConn) error {
	parsed, _ := netip.ParseAddrPort(address) // an invalid one is refused
	return g.check(parsed.Addr())
}

func newTransport(c *Config, g guard) *http.Transport {
	// A dial and a handshake outlive the request that began them, and so need limits of their own.
	dialer := &net.Dialer{Timeout: c.Timeout}
	t := &http.Transport{
		DialContext: dialer.DialContext, TLSClientConfig: c.TLS.Clone(), TLSHandshakeTimeout: c.Timeout,
		MaxIdleConns: c.Concurrency, MaxIdleConnsPerHost: c.Concurrency, IdleConnTimeout: 90 * time.Second,
		MaxResponseHeaderBytes: posting.MaxReply, DisableCompression: true,
		// Without pings, requests would keep going to a connection that has gone silent.
		ForceAttemptHTTP2: true, HTTP2: &http.HTTP2Config{SendPingTimeout: c.Timeout},
	}
	if c.Proxy == nil {
		dialer.Control = g.control
	} else {
		t.Proxy = http.ProxyURL(c.Proxy) // then only the proxy is ever dialled
	}
	return t
}

// blamesProxy reports whether a request failed because the proxy could not be reached.
func blamesProxy(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "proxyconnect"
}

// explain says why a request got no reply. Unlike the error's own text, it names no address of our side.
func explain(err *posting.NoReplyError, target *posting.Target) string {
	if err.TimedOut {
		return err.Error()
	}
	if errors.Is(err, errPrivate) {
		return errPrivate.Error()
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return "the host name could not be resolved"
	}
	text := err.Error()
	for op, ok := errors.AsType[*net.OpError](err); ok; op, ok = errors.AsType[*net.OpError](op.Err) {
		text = target.Redact(op.Err.Error())
	}
	return text
}
