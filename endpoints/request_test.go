package endpoints_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/endpoints"
	"github.com/watermill-outbox/outbox/forwarder/webhook"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func verifies(t *testing.T, req request, secret string, scheme webhook.Scheme) bool {
	t.Helper()
	verifier, err := webhook.NewVerifier([]string{secret}, webhook.VerifierConfig{Scheme: scheme})
	require.NoError(t, err)
	return verifier.Verify(req.header, req.body) == nil
}

// attemptAt sends a test event to a URL.
func (r *rig) attemptAt(address string) endpoints.Attempt {
	r.t.Helper()
	r.change("tested", func(c *customer) { c.endpoint.URL = address })
	d, err := r.Test(r.t.Context(), "tested", "ping", nil)
	require.NoError(r.t, err)
	require.Len(r.t, d.Attempts, 1)
	return d.Attempts[0]
}

func TestAChangeOfURLOrSecretAppliesFromTheNextAttempt(t *testing.T) {
	r := newRig(t)
	r.answer("a", status(http.StatusNotFound))
	r.start(endpoints.Config{})
	r.publishMany(1, "a")
	r.awaitAttempts("a", 1)

	r.change("a", func(c *customer) {
		c.endpoint = endpoints.Endpoint{URL: r.url("moved"), Secrets: []string{"new secret"}, Scheme: new(webhook.SchemeOutbox)}
	})
	r.endWaits()
	assert.Equal(t, endpoints.Delivered, r.awaitAttempts("a", 2).State)
	assert.True(t, verifies(t, r.requests("moved")[0], "new secret", webhook.SchemeOutbox))
}

func TestSecretsAreNeitherStoredNorLogged(t *testing.T) {
	r := newRig(t)
	hidden := []string{strings.TrimPrefix(secret, "whsec_"), "path-token", "query-token", "header-token", "url-password"}
	r.change("a", func(c *customer) {
		c.endpoint.URL = strings.Replace(r.server.URL, "//", "//user:url-password@", 1) + "/path-token?id=a&key=query-token"
		c.endpoint.Headers = http.Header{"X-Api-Key": {"header-token"}}
		// The last secret straddles the end of the excerpt.
		c.answer = reply(http.StatusGone, strings.Join(hidden, " ")+strings.Repeat(" ", 410)+hidden[0])
	})
	r.start(endpoints.Config{})
	r.publishMany(1, "a")
	assert.Contains(t, r.awaitAttempts("a", 1).Attempts[0].Reply, "[hidden]")
	require.Equal(t, 1, r.notices())
	assert.Equal(t, "header-token", r.requests("a")[0].header.Get("X-Api-Key"))

	everything := fmt.Sprint(r.logs.Captured(), testdb.Column[string](r.DB, `
		select m::text || convert_from(payload, 'UTF8') from outbox.messages m
		union all select d::text from outbox.deliveries d union all select h::text from outbox.history h`))
	for _, text := range hidden {
		assert.NotContains(t, everything, text[:9])
	}
}

func TestLoopbackIsRefusedByDefault(t *testing.T) {
	r := newRig(t)
	var connections atomic.Int32
	server := httptest.NewUnstartedServer(status(http.StatusOK))
	server.Config.ConnState = func(net.Conn, http.ConnState) { connections.Add(1) }
	server.Start()
	defer server.Close()
	r.start(endpoints.Config{Allow: []netip.Prefix{}})

	for _, address := range []string{server.URL, strings.Replace(server.URL, "127.0.0.1", "localhost", 1)} {
		assert.Equal(t, "the URL leads to an address that is not public", r.attemptAt(address).Error, address)
	}
	assert.Zero(t, connections.Load())
}

func TestARedirectIsNotFollowed(t *testing.T) {
	r := newRig(t)
	r.answer("a", status(http.StatusTemporaryRedirect, "Location", r.url("inside")))
	r.start(endpoints.Config{})
	assert.Equal(t, http.StatusTemporaryRedirect, r.attemptAt(r.url("a")).Status)
	assert.Empty(t, r.requests("inside"))
}

func TestAnErrorSaysWhatHappenedAndNamesNoAddress(t *testing.T) {
	r := newRig(t)
	r.answer("rst", func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if tcp, ok := conn.(*net.TCPConn); assert.NoError(t, err) && ok {
			_ = tcp.SetLinger(0)
			_ = tcp.Close()
		}
	})
	r.answer("hang", hang)
	untrusted := httptest.NewTLSServer(status(http.StatusOK))
	defer untrusted.Close()
	stop := r.start(endpoints.Config{})
	assert.Equal(t, "read: connection reset by peer", r.attemptAt(r.url("rst")).Error)
	assert.Contains(t, r.attemptAt(untrusted.URL).Error, "certificate")
	assert.Contains(t, r.attemptAt("ftp://127.0.0.1/").Error, "https://host/path")
	stop()

	r.start(endpoints.Config{Timeout: 50 * time.Millisecond})
	assert.Contains(t, r.attemptAt(r.url("hang")).Error, "no answer within 50ms")
}

func TestTLSGivesAPrivateCA(t *testing.T) {
	r := newRig(t)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { _, _ = fmt.Fprint(w, req.ProtoMajor) }))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	r.start(endpoints.Config{TLS: &tls.Config{RootCAs: roots}})
	assert.Equal(t, "2", r.attemptAt(server.URL).Reply)
}

func TestBehindAProxyOnlyTheProxyIsDialledAndAddressesAreStillJudged(t *testing.T) {
	r := newRig(t)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		http.Error(w, "asked for "+req.URL.Hostname(), http.StatusForbidden) // it forwards nothing
	}))
	defer proxy.Close()
	address, err := url.Parse(proxy.URL)
	require.NoError(t, err)
	r.start(endpoints.Config{Allow: []netip.Prefix{}, Proxy: address})

	byName := strings.Replace(r.url("a"), "127.0.0.1", "localhost", 1)
	assert.Equal(t, "asked for localhost", r.attemptAt(byName).Reply)
	assert.Contains(t, r.attemptAt(r.url("a")).Error, "not public")
	assert.Empty(t, r.requests("a"))
}

func TestAProxyThatCannotBeReachedIsNotTheCustomersFault(t *testing.T) {
	r := newRig(t)
	proxy := httptest.NewTLSServer(status(http.StatusOK)) // whose certificate is not trusted
	defer proxy.Close()
	address, err := url.Parse(proxy.URL)
	require.NoError(t, err)
	r.start(endpoints.Config{Proxy: address})
	r.publishMany(1, "a")
	r.Await(`select exists (select from outbox.deliveries where last_error like '%proxyconnect%')`)
	assert.Empty(t, r.log("a")[0].Attempts)
	assert.Zero(t, testdb.Value[int](r.DB, `select count(failing_since) from outbox.tenants`))
}

func TestBadInputIsRefusedWithItsCause(t *testing.T) {
	r := newRig(t)
	for text, config := range map[string]endpoints.Config{
		"Timeout is -1ns":   {Timeout: -1},
		"GiveUpAfter":       {GiveUpAfter: -1},
		"ProbeInterval":     {ProbeInterval: 1 << 62},
		"a wait in Retries": {Retries: []time.Duration{1, -1}},
		"entry 1 of Allow":  {Allow: []netip.Prefix{{}}},
		"the Proxy is not":  {Proxy: &url.URL{Scheme: "user", Opaque: "password@proxy"}},
		"Concurrency":       {Concurrency: -1},
		"schema name":       {Schema: "a b"},
	} {
		_, err := endpoints.New(r.Pool, config, nil)
		require.ErrorContains(t, err, text)
		assert.NotContains(t, err.Error(), "password")
	}
	_, err := endpoints.New(nil, endpoints.Config{}, nil)
	require.ErrorContains(t, err, "pool is nil")

	reader, err := endpoints.New(r.Pool, endpoints.Config{}, nil)
	require.NoError(t, err)
	require.ErrorContains(t, reader.Run(t.Context()), "needs Config.List and Config.Load")
	require.ErrorContains(t, reader.Health(), "not running")
	_, err = reader.Log(t.Context(), "a", endpoints.Page{Size: 1001})
	require.ErrorContains(t, err, "at most 1000")
	_, err = reader.Drop(t.Context(), "")
	require.ErrorContains(t, err, "id is empty")
	_, err = reader.Test(t.Context(), "a", "ping", make([]byte, 16<<20+1))
	require.ErrorContains(t, err, "over the limit")

	secrets := []string{secret}
	require.NoError(t, reader.Check(endpoints.Endpoint{URL: "https://hooks.example.com/in", Secrets: secrets}))
	for text, e := range map[string]endpoints.Endpoint{
		"0 secrets":        {URL: "https://hooks.example.com"},
		"not base64":       {URL: "https://hooks.example.com", Secrets: []string{"hunter2!"}},
		"not of the form":  {URL: "hooks.example.com", Secrets: secrets},
		"not public":       {URL: "https://[::ffff:10.0.0.1]:8443", Secrets: secrets},
		"the URL has":      {URL: "https://hooks.example.com/" + strings.Repeat("x", 8<<10), Secrets: secrets},
		"headers have":     {URL: "https://hooks.example.com", Secrets: secrets, Headers: http.Header{"X": {strings.Repeat("x", 64<<10)}}},
		"for each request": {URL: "https://hooks.example.com", Secrets: secrets, Headers: http.Header{"webhook-id": {"x"}}},
	} {
		require.ErrorContains(t, reader.Check(e), text)
	}
}

func TestRunFailsIfItCannotStart(t *testing.T) {
	t.Parallel()
	sender, err := endpoints.New(testdb.Empty(t).Pool, endpoints.Config{
		List: listed, Load: func(context.Context, string) (endpoints.Endpoint, error) { return endpoints.Endpoint{}, nil },
	}, nil)
	require.NoError(t, err)
	require.ErrorContains(t, sender.Run(t.Context()), "outbox migrate")
}
