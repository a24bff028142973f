package posting

import (
	"context"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/credential"
)

// punctual gives up at a request's deadline, as a dialer does, before the context's timer has fired.
type punctual struct{}

func (punctual) RoundTrip(req *http.Request) (*http.Response, error) {
	for deadline, _ := req.Context().Deadline(); time.Now().Before(deadline); {
		continue
	}
	return nil, os.ErrDeadlineExceeded
}

func TestATimeoutThatTheTransportNoticesFirstIsATimeout(t *testing.T) {
	target, err := NewTarget("http://127.0.0.1/", 0, []string{"a secret"}, nil, credential.Checker{})
	require.NoError(t, err)
	for range 100 {
		_, err := target.Post(t.Context(), punctual{}, 100*time.Microsecond, Request{ID: "1"})
		var silence *NoReplyError
		require.ErrorAs(t, err, &silence)
		require.True(t, silence.TimedOut)
		require.ErrorIs(t, err, context.DeadlineExceeded)
	}
}
