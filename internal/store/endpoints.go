package store

import (
	"context"
	"math"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/wire"
)

// Endpoint names the jobs of one customer's endpoint: those of a topic whose keys begin with a prefix,
// which ends in a slash.
type Endpoint struct{ Topic, Prefix string }

// EndpointLog returns the JSON of the SQL function endpoint_log, or "" if the page is empty. A before of 0
// asks for the newest.
func (s *Store) EndpointLog(ctx context.Context, pool *pgxpool.Pool, e Endpoint, before int64, limit int) (page string, err error) {
	const query = `select coalesce(@schema@.endpoint_log($1::text, $2::text, $3::bigint, $4::integer)::text, '')`
	if before == 0 {
		before = math.MaxInt64
	}
	err = s.ReadCommitted(ctx, pool, query, []any{e.Topic, e.Prefix, before, limit}, &page)
	return page, err
}

// DropEndpoint cancels an endpoint's unfinished jobs, in short transactions from the newest back. It returns
// their number, even with an error.
func (s *Store) DropEndpoint(ctx context.Context, pool *pgxpool.Pool, e Endpoint) (dropped int64, err error) {
	const query = `select dropped, next from @schema@.drop_endpoint($1::text, $2::text, $3::bigint)`
	for before := new(int64(math.MaxInt64)); before != nil; {
		var n int64
		if err := s.ReadCommitted(ctx, pool, query, []any{e.Topic, e.Prefix, *before}, &n, &before); err != nil {
			return dropped, err
		}
		dropped += n
	}
	return dropped, nil
}

// endpointQueue is a subquery for the id of the subscription, which may not exist yet.
var endpointQueue = `(select id from @schema@.subscriptions where consumer_group = '` + JobGroup + `' and pattern = '` + wire.QueuePattern(wire.EndpointQueue) + `')`

// HurryEndpoint ends the waits of an endpoint's jobs, in short transactions.
func (s *Store) HurryEndpoint(ctx context.Context, pool *pgxpool.Pool, e Endpoint) error {
	query := `select @schema@.hurry_endpoint(` + endpointQueue + `, $1::text, $2::text)`
	for lane := new(e.Prefix); lane != nil; {
		if err := s.ReadCommitted(ctx, pool, query, []any{e.Prefix, *lane}, &lane); err != nil {
			return err
		}
	}
	return nil
}

// Resend returns the id under which a job will run again, or 0 if the endpoint has no such job.
func (s *Store) Resend(ctx context.Context, pool *pgxpool.Pool, e Endpoint, id int64, notify bool) (again int64, err error) {
	const query = `select coalesce(@schema@.resend($1::text, $2::text, $3::bigint, $4::boolean), 0)`
	err = s.ReadCommitted(ctx, pool, query, []any{e.Topic, e.Prefix, id, notify}, &again)
	return again, err
}

// Acquit forgets the failures of an endpoint, and ends its rest.
func (s *Store) Acquit(ctx context.Context, pool *pgxpool.Pool, endpoint string) error {
	return s.ReadCommitted(ctx, pool, `select @schema@.acquit(id, $1::text) from `+endpointQueue+` queue`, []any{endpoint})
}

// GiveUpNotice is a job to enqueue once an endpoint has been failing for a time.
type GiveUpNotice struct {
	After time.Duration
	Topic string
	// Arguments is a JSON object, which gets the member "since".
	Arguments string
	Notify    bool
}

// GiveUp follows a failed run. It enqueues the notice if its time has come, once for each run of failures.
func (s *Store) GiveUp(ctx context.Context, pool *pgxpool.Pool, f Fence, n GiveUpNotice) error {
	const query = `select @schema@.give_up($1::integer, $2::bigint, $3::bigint * interval '1 microsecond', $4::text, $5::text::jsonb, $6::boolean)`
	return s.ReadCommitted(ctx, pool, query, []any{f.Subscription, f.Message, Microseconds(n.After), n.Topic, n.Arguments, n.Notify})
}
