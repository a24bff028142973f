package worker

import (
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/worker/scheduler"
)

// Config is a worker's share of subscriber.Config, which explains the fields and fills in
// their defaults.
type Config struct {
	scheduler.Config
	handling.Policy

	Lease          time.Duration
	HandlerTimeout time.Duration
	ShutdownGrace  time.Duration
	PollInterval   time.Duration
	NoNotify       bool
	ListenPool     *pgxpool.Pool
}
