package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/forwarder"
	"github.com/watermill-outbox/outbox/metrics"
	"github.com/watermill-outbox/outbox/retrymw"
)

const healthTimeout = 3 * time.Second

// forwardStatus reports on a running forwarder.
type forwardStatus struct {
	pool     *pgxpool.Pool
	log      *slog.Logger
	registry *prometheus.Registry
	metrics  *metrics.Metrics

	delivered, putOff, dead atomic.Int64
}

func newForwardStatus(pool *pgxpool.Pool, db *database, log *slog.Logger) (*forwardStatus, error) {
	s := &forwardStatus{pool: pool, log: log, registry: prometheus.NewRegistry()}
	s.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	logger := watermill.NewSlogLogger(log)
	adm, err := admin.New(pool, admin.Config{Schema: db.schema, HangAfter: db.hangAfter}, logger)
	if err != nil {
		return nil, usageErrorf("%w", err)
	}
	s.metrics, err = metrics.New(s.registry, metrics.Config{Admin: adm}, logger)
	return s, err
}

func (s *forwardStatus) hooks() retrymw.Hooks {
	counting := func(count *atomic.Int64, hook func(retrymw.Event)) func(retrymw.Event) {
		return func(event retrymw.Event) {
			count.Add(1)
			hook(event)
		}
	}
	hooks := s.metrics.Hooks()
	return retrymw.Hooks{
		Delivered: counting(&s.delivered, hooks.Delivered),
		Failed:    counting(&s.putOff, hooks.Failed),
		Dead:      counting(&s.dead, hooks.Dead),
	}
}

// serve answers on address until stop is called.
func (s *forwardStatus) serve(ctx context.Context, address string, fwd *forwarder.Forwarder) (stop func(), err error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(s.registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, r *http.Request) {
		if problem := s.problem(r.Context(), fwd); problem != "" {
			http.Error(w, problem, http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelWarn)}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			s.log.Error("/metrics and /healthz are no longer served", "error", err)
		}
	}()
	s.log.Info("Serving /metrics and /healthz", "address", listener.Addr().String())
	return func() { _ = server.Close() }, nil
}

// problem says why the forwarder cannot work, or is "". The ping notices a silent database sooner
// than an exchange times out.
func (s *forwardStatus) problem(ctx context.Context, fwd *forwarder.Forwarder) string {
	select {
	case <-fwd.Running():
	default:
		return "starting"
	}
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	if s.pool.Ping(ctx) != nil {
		return "the database does not answer"
	}
	if err := fwd.Health(); err != nil {
		return err.Error()
	}
	return ""
}
