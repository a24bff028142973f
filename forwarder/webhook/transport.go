package webhook

import (
	"cmp"
	"crypto/tls"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/watermill-outbox/outbox/internal/posting"
)

// idleConnections is above any likely number of concurrent sends, so that all are reused.
const idleConnections = 1024

// transport is the default for Config.Transport.
//
// Some receivers ask for a client certificate only once they have seen the request, by
// renegotiating TLS 1.2, which HTTP/2 forbids. When one shows that it does, the request is
// sent again, and it and all later ones go over HTTP/1.1 with renegotiation allowed.
type transport struct {
	usual, renegotiating *http.Transport
	switched             atomic.Bool
}

func newTransport(config Config) *transport {
	t := &transport{usual: newPool(config), renegotiating: newPool(config)}
	t.usual.ForceAttemptHTTP2 = true
	// Without pings, requests would keep going to an HTTP/2 connection that has gone silent.
	t.usual.HTTP2 = &http.HTTP2Config{SendPingTimeout: config.Timeout}

	settings := t.renegotiating.TLSClientConfig
	settings.NextProtos = []string{"http/1.1"}
	// A receiver may ask again for each request on a connection.
	settings.Renegotiation = cmp.Or(settings.Renegotiation, tls.RenegotiateFreelyAsClient)
	return t
}

// newPool returns connections for HTTP/1.1, with TLS settings of their own.
func newPool(config Config) *http.Transport {
	return &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: cmp.Or(config.TLS.Clone(), &tls.Config{}),
		MaxIdleConnsPerHost: idleConnections, IdleConnTimeout: 90 * time.Second, TLSHandshakeTimeout: config.Timeout,
		MaxResponseHeaderBytes: posting.MaxReply,
	}
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if t.switched.Load() {
		return t.renegotiating.RoundTrip(req)
	}
	resp, err := t.usual.RoundTrip(req)
	if err == nil || !wantsRenegotiation(err) {
		return resp, err
	}
	t.switched.Store(true)
	again := req.Clone(req.Context())
	if again.Body, err = req.GetBody(); err != nil {
		return nil, err
	}
	return t.renegotiating.RoundTrip(again)
}

// wantsRenegotiation goes by the text, since neither crypto/tls nor net/http exports these errors.
func wantsRenegotiation(err error) bool {
	text := err.Error()
	return strings.Contains(text, "tls: no renegotiation") || strings.Contains(text, "HTTP_1_1_REQUIRED")
}

func (t *transport) CloseIdleConnections() {
	t.usual.CloseIdleConnections()
	t.renegotiating.CloseIdleConnections()
}
