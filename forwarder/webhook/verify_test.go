package webhook_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/forwarder/webhook"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func newVerifier(t testing.TB, config webhook.VerifierConfig, secrets ...string) *webhook.Verifier {
	t.Helper()
	verifier, err := webhook.NewVerifier(secrets, config)
	require.NoError(t, err)
	return verifier
}

func timestamp(t *testing.T, header http.Header) (seconds int64) {
	t.Helper()
	_, err := fmt.Sscanf(header.Get("X-Outbox-Signature"), "t=%d,", &seconds)
	require.NoError(t, err)
	return seconds
}

// signature follows the documentation, and shares no code with the package.
func signature(secret string, seconds int64, body string) string {
	mac := hmac.New(sha256.New, []byte(secret))
	fmt.Fprintf(mac, "%d.%s", seconds, body)
	return hex.EncodeToString(mac.Sum(nil))
}

func signedAt(at time.Time, secret, body string) string {
	return fmt.Sprintf("t=%d,v1=%s", at.Unix(), signature(secret, at.Unix(), body))
}

func TestEachSecretSigns(t *testing.T) {
	t.Parallel()
	server, requests := serve(t, nil)
	require.NoError(t, send(newHook(t, server.URL, webhook.Config{Secrets: []string{"new", "old"}})))
	got := testdb.Receive(t, requests)
	at, body := timestamp(t, got.header), string(got.body)
	assert.Equal(t, fmt.Sprintf("t=%d,v1=%s,v1=%s", at, signature("new", at, body), signature("old", at, body)), got.header.Get("X-Outbox-Signature"))
	assert.NoError(t, newVerifier(t, webhook.VerifierConfig{}, "other", "old").Verify(got.header, got.body))
}

func TestMiddleware(t *testing.T) {
	t.Parallel()
	handler := newVerifier(t, webhook.VerifierConfig{MaxBodyBytes: 4}, "s").Middleware(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusAccepted)
	}))
	now := time.Now()
	for name, c := range map[string]struct {
		header, body string
		want         int
	}{
		"valid":             {signedAt(now.Add(-3*time.Minute), "s", "body"), "body", 202},
		"unknown version":   {"v2=x, " + signedAt(now, "s", "body"), "body", 202},
		"unsigned":          {"", "body", 401},
		"wrong secret":      {signedAt(now, "x", "body"), "body", 401},
		"changed body":      {signedAt(now, "s", "body"), "bodx", 401},
		"changed timestamp": {signedAt(now.Add(-time.Hour), "s", "body") + fmt.Sprint(",t=", now.Unix()), "body", 401},
		"old":               {signedAt(now.Add(-301*time.Second), "s", "body"), "body", 408},
		"from the future":   {signedAt(now.Add(7*time.Minute), "s", "body"), "body", 408},
		"too large":         {signedAt(now, "s", "bodies"), "bodies", 413},
	} {
		r, w := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", strings.NewReader(c.body)), httptest.NewRecorder()
		r.Header.Set("X-Outbox-Signature", c.header)
		handler.ServeHTTP(w, r)
		assert.Equal(t, c.want, w.Code, name)
	}
}

// FuzzVerify checks that only a header with the true signature of its timestamp passes.
func FuzzVerify(f *testing.F) {
	const at = 1_700_000_000
	valid := signedAt(time.Unix(at, 0), "s", "body")
	for _, header := range []string{valid, valid[:len(valid)-2], "", "t=,v1=", "t=1,v1=", "t=-1,v1=zz,,=", "t=99999999999999999999,v1=00"} {
		f.Add(header, "body")
	}
	verifier := newVerifier(f, webhook.VerifierConfig{Tolerance: 100 * 365 * 24 * time.Hour}, "s")
	f.Fuzz(func(t *testing.T, header, body string) {
		err := verifier.Verify(http.Header{"X-Outbox-Signature": {header}}, []byte(body))
		if header == valid && body == "body" {
			require.NoError(t, err)
		}
		if err == nil {
			require.Contains(t, strings.ToLower(header), signature("s", at, body))
			require.Contains(t, header, fmt.Sprint("t=", at))
		}
	})
}
