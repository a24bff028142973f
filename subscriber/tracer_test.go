package subscriber_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

// tracer watches the statements of the workers on a pool.
type tracer struct {
	t         *testing.T
	exchanges atomic.Int64

	mu        sync.Mutex
	measuring bool
	buffers   []int
}

func traced(t *testing.T, url string) (*pgxpool.Pool, *tracer) {
	t.Helper()
	trace := &tracer{t: t}
	return testdb.Connect(t, url, func(c *pgxpool.Config) { c.ConnConfig.Tracer = trace }), trace
}

// awaitRest waits until no exchange has begun for d, and returns their number so far.
func (tr *tracer) awaitRest(d time.Duration) int64 {
	tr.t.Helper()
	deadline := time.Now().Add(testdb.Patience)
	for last, since := int64(-1), time.Now(); ; time.Sleep(10 * time.Millisecond) {
		if n := tr.exchanges.Load(); n != last {
			last, since = n, time.Now()
		} else if time.Since(since) >= d {
			return n
		}
		require.True(tr.t, time.Now().Before(deadline), "the worker never rests")
	}
}

// awaitExchanges waits until n more exchanges have begun.
func (tr *tracer) awaitExchanges(n int64) {
	tr.t.Helper()
	want := tr.exchanges.Load() + n
	require.Eventually(tr.t, func() bool { return tr.exchanges.Load() >= want }, testdb.Patience, time.Millisecond)
}

// mostBuffers returns the most buffers that any one statement reads during work.
func (tr *tracer) mostBuffers(work func()) int {
	tr.t.Helper()
	tr.mu.Lock()
	tr.measuring, tr.buffers = true, nil
	tr.mu.Unlock()
	work()
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.measuring = false
	require.NotEmpty(tr.t, tr.buffers, "no statement was measured")
	return slices.Max(tr.buffers)
}

// measure rehearses a statement on its own connection, whose cached plans it then uses,
// and rolls it back. The first rehearsal pays for any planning, and is not counted.
func (tr *tracer) measure(ctx context.Context, conn *pgx.Conn, query string, args []any) {
	if !strings.Contains(query, `"outbox".`) || strings.HasPrefix(query, "explain") {
		return
	}
	// Retention shares the pool. It pages through the log at times of its own, and no
	// delivery waits for it.
	if strings.Contains(query, ".tidy(") {
		return
	}
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if !tr.measuring {
		return
	}
	var report []struct {
		Plan struct {
			Hit  int `json:"Shared Hit Blocks"`
			Read int `json:"Shared Read Blocks"`
		}
	}
	for range 2 {
		tx, err := conn.Begin(ctx)
		if !assert.NoError(tr.t, err) {
			return
		}
		err = tx.QueryRow(ctx, "explain (analyze, buffers, format json) "+query, args...).Scan(&report)
		if !assert.NoError(tr.t, errors.Join(err, tx.Rollback(ctx))) {
			return
		}
	}
	tr.buffers = append(tr.buffers, report[0].Plan.Hit+report[0].Plan.Read)
}

func (tr *tracer) TraceBatchStart(ctx context.Context, conn *pgx.Conn, data pgx.TraceBatchStartData) context.Context {
	exchange := false
	for _, query := range data.Batch.QueuedQueries {
		tr.measure(ctx, conn, query.SQL, query.Arguments)
		exchange = exchange || strings.Contains(query.SQL, ".exchange(") || strings.Contains(query.SQL, ".survey(")
	}
	if exchange {
		tr.exchanges.Add(1)
	}
	return ctx
}

func (tr *tracer) TraceQueryStart(ctx context.Context, conn *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	tr.measure(ctx, conn, data.SQL, data.Args)
	return ctx
}

func (*tracer) TraceBatchQuery(context.Context, *pgx.Conn, pgx.TraceBatchQueryData) {}
func (*tracer) TraceBatchEnd(context.Context, *pgx.Conn, pgx.TraceBatchEndData)     {}
func (*tracer) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData)     {}
