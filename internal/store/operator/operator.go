// Package operator holds the queries behind package admin. No message passes through them
// on its way from a publisher to a handler.
package operator

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/store"
)

// Store is an installation, with an operator's queries.
type Store struct{ *store.Store }

// Cutover completes a move by logical replication, and returns the id that the next
// message will follow.
func (s *Store) Cutover(ctx context.Context, pool *pgxpool.Pool) (int64, error) {
	var id int64
	err := s.ReadCommitted(ctx, pool, `select @schema@.cutover()`, nil, &id)
	return id, err
}
