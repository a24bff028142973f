// Package peers_test holds single checks that need another project's code.
package peers_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/forwarder/webhook"
	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

func TestStandardWebhooksAgreesWithItsOwnLibrary(t *testing.T) {
	t.Parallel()
	secrets := []string{"whsec_bmV3IHNlY3JldCBvZiAyNCBieXRlcyEh", "b2xkIHNlY3JldCBvZiAyNCBieXRlcyEh"}
	type request struct {
		header http.Header
		body   []byte
	}
	requests := make(chan request, 1)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		requests <- request{r.Header, body}
	}))
	defer server.Close()
	hook, err := webhook.New(server.URL, webhook.Config{Scheme: webhook.SchemeStandard, Secrets: secrets, RawPayload: true}, nil)
	require.NoError(t, err)
	defer func() { assert.NoError(t, hook.Close()) }()
	for _, secret := range secrets {
		theirs, err := standardwebhooks.NewWebhook(secret)
		require.NoError(t, err)
		ours, err := webhook.NewVerifier([]string{secret}, webhook.VerifierConfig{Scheme: webhook.SchemeStandard})
		require.NoError(t, err)
		for _, payload := range forwardtest.Payloads() {
			require.NoError(t, hook.Publish("t", message.NewMessage("id", payload)))
			got := testdb.Receive(t, requests)
			assert.Equal(t, string(payload), string(got.body))
			assert.NoError(t, theirs.Verify(got.body, got.header))

			now := time.Now()
			signed, err := theirs.Sign("id", now, payload)
			require.NoError(t, err)
			header := http.Header{"Webhook-Id": {"id"}, "Webhook-Timestamp": {strconv.FormatInt(now.Unix(), 10)}, "Webhook-Signature": {signed}}
			assert.NoError(t, ours.Verify(header, payload))
			header.Set("Webhook-Id", "other")
			assert.ErrorIs(t, ours.Verify(header, payload), webhook.ErrSignature)
		}
	}
	assert.True(t, outbox.IsPermanent(hook.Publish("t", message.NewMessage("", nil))))
}
