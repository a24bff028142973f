package operator

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"
)

// Ping reads no row, and waits only for a lock that shuts out readers. If every connection of the
// pool is in use it makes one of its own, so that a busy pool is not taken for a silent server.
func (s *Store) Ping(ctx context.Context, pool *pgxpool.Pool) error {
	if stat := pool.Stat(); stat.IdleConns() == 0 && stat.TotalConns() >= stat.MaxConns() {
		config := pool.Config()
		config.MinConns, config.MinIdleConns, config.MaxConns = 0, 0, 1
		spare, err := pgxpool.NewWithConfig(ctx, config)
		if err != nil {
			return err
		}
		defer func() { go spare.Close() }() // which waits for a silent connection
		pool = spare
	}
	const query = `select from @schema@.messages, @schema@.subscriptions, @schema@.deliveries, @schema@.leases limit 0`
	return s.ReadCommitted(ctx, pool, query, nil)
}
