package jobs

import (
	"database/sql"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/retrymw"
)

// WorkerConfig tunes a Worker. The zero value is valid.
type WorkerConfig struct {
	// Schema is the PostgreSQL schema of the outbox. The default is "outbox".
	Schema string

	// Queues tunes queues by name. A worker serves the queues of its jobs, listed or not.
	Queues map[string]QueueConfig

	// SQL, if set, gives jobs their transaction from [outbox.SQLTx] in place of
	// [outbox.Tx]. It must lead to the same database as the worker's pool.
	SQL *sql.DB

	// ORM, if set, begins jobs' transactions, which they get with its own type from
	// [outbox.ORMTx]. SQL must be the *sql.DB that it uses.
	ORM *inboxmw.ORM

	// IdleTimeout is how long a job's transaction may wait for its next statement, as in
	// [inboxmw.Config]. The default is 30s, or what is left of the job's Timeout if more.
	IdleTimeout time.Duration

	// Hooks observe the end of each run.
	Hooks retrymw.Hooks

	// Middleware wraps each run, first outermost: inside its retries, and outside its
	// timeout and transaction. It sees a batch as one message: see [outbox.BatchOf].
	Middleware []message.HandlerMiddleware

	// These are as in [subscriber.Config], with the same defaults.
	Lease         time.Duration
	ShutdownGrace time.Duration
	PollInterval  time.Duration
	NoNotify      bool
	ListenPool    *pgxpool.Pool
}

// QueueConfig tunes one queue. The zero value is valid.
type QueueConfig struct {
	// Concurrency is the most jobs of the queue that this worker runs at once. A batch counts
	// as one. The default is 32.
	Concurrency int

	// Limits bound the queue's runs across all workers. A worker that starts stores its own in
	// place of earlier ones, even if they are zero, so give all workers of a queue the same.
	Limits outbox.Limits

	// SkipDead lets an ordering key go on past a dead letter. By default it waits for an
	// operator. All workers of a queue must agree.
	SkipDead bool
}
