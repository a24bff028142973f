package recipes

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/subscriber"
)

func TestSlog(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	db.Exec(`select outbox.enqueue('$job/default/charge', '1')`)
	charge := jobs.Define("charge", func(context.Context, int) error { return errors.New("card declined") }, jobs.Config{Retries: jobs.NoRetries})
	pool, definitions, out := db.Pool, []jobs.Definition{charge}, &bytes.Buffer{}

	logger := watermill.NewSlogLogger(slog.New(slog.NewJSONHandler(out, nil)))
	worker, err := jobs.NewWorker(pool, definitions, jobs.WorkerConfig{}, logger)

	require.NoError(t, err)
	require.NoError(t, worker.Burst(t.Context()))
	assert.Regexp(t, `"level":"ERROR","msg":"Job failed".*"job":"charge"`, out.String())
	assert.Contains(t, out.String(), `"error":"card declined"`)
}

func TestProbesAndShutdown(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	db.Exec(`select outbox.enqueue('$job/default/slow', '1')`)
	started, finish := make(chan struct{}), make(chan struct{})
	slow := jobs.Define("slow", func(ctx context.Context, _ int) error {
		close(started)
		<-finish
		return ctx.Err()
	}, jobs.Config{})
	worker, workerErr := jobs.NewWorker(db.Pool, []jobs.Definition{slow}, jobs.WorkerConfig{}, nil)
	sub, subErr := subscriber.New(db.Pool, subscriber.Config{}, nil)
	router, mux := message.NewDefaultRouter(nil), http.NewServeMux()
	require.NoError(t, errors.Join(workerErr, subErr, worker.AddTo(router)))
	router.AddConsumerHandler("events", "events", sub, func(*message.Message) error { return nil })

	mux.HandleFunc("GET /livez", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := errors.Join(sub.Health(), worker.Health()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
	run := func(parent context.Context) error {
		ctx, stop := jobs.SignalContext(parent) // ends at SIGTERM
		defer stop()
		return router.Run(ctx) // returns when the work in hand is stored
	}

	probe := func(path string) int {
		reply := httptest.NewRecorder()
		mux.ServeHTTP(reply, httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))
		return reply.Code
	}
	assert.Equal(t, http.StatusOK, probe("/livez"))
	assert.Equal(t, http.StatusServiceUnavailable, probe("/readyz"))
	parent, terminate := context.WithCancel(t.Context())
	defer terminate()
	ended := make(chan error, 1)
	go func() { ended <- run(parent) }()
	testdb.AwaitClosed(t, started)
	testdb.AwaitClosed(t, router.Running())
	testdb.AwaitHealthy(t, func() error { return errors.Join(sub.Health(), worker.Health()) })
	assert.Equal(t, http.StatusOK, probe("/readyz"))

	terminate()
	close(finish)
	require.NoError(t, testdb.Receive(t, ended))
	assert.Zero(t, testdb.Value[int](db, `select count(*) from outbox.deliveries`), "the job in hand has finished")
	assert.Equal(t, http.StatusServiceUnavailable, probe("/readyz"))
}
