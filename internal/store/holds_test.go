package store_test

import (
	"context"
	"crypto/rand"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

// spilledBacklog has one worker, which holds the first message of each of 40 keys in the table holds.
func spilledBacklog(t *testing.T) *sharedBacklog {
	t.Helper()
	b := newSharedBacklog(t, 40)
	require.Len(t, b.take(1).Claimed, 40)
	b.workers[1].Room, b.workers[1].Admit = 0, 0
	for range 4 {
		b.take(1)
		b.workers[1].Known = b.workers[1].Claim
	}
	require.Equal(t, 40, testdb.Value[int](b.db, "select count(*) from outbox.holds"))
	return b
}

// A publication that lists the tables of version 1 does not carry the table.
func TestKeysStayHeldAfterAMoveThatLeftTheHoldsBehind(t *testing.T) {
	t.Parallel()
	b := spilledBacklog(t)
	b.db.Exec("delete from outbox.holds; select outbox.cutover(); select outbox.adopt_cursor(1)")
	require.Empty(t, testdb.Column[string](b.db, brokenRules))
	require.Empty(t, b.take(2).Claimed)

	b.db.Exec("update outbox.leases set expires_at = now()")
	require.NotEmpty(t, b.take(2).Claimed)
	require.Empty(t, testdb.Column[string](b.db, brokenRules))
}

func TestARoleThatMayOnlyReadTheHoldsTakesOverASpilledLease(t *testing.T) {
	t.Parallel()
	b := spilledBacklog(t)
	role := "worker_" + strings.ToLower(rand.Text())
	b.db.Exec(strings.ReplaceAll(`create role ROLE;
		grant usage on schema outbox to ROLE;
		grant select on all sequences in schema outbox to ROLE;
		grant select, insert, update, delete on all tables in schema outbox to ROLE;
		revoke insert, update, delete on outbox.holds from ROLE;
		update outbox.leases set expires_at = now()`, "ROLE", role))
	b.pool = testdb.Connect(t, b.db.URL, func(config *pgxpool.Config) {
		config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
			_, err := conn.Exec(ctx, "set role "+role)
			return err
		}
	})
	require.Len(t, b.take(2).Claimed, 40)
	require.Equal(t, 40, testdb.Value[int](b.db, "select count(*) from outbox.deliveries where lease_id = 2 and attempts = 1"))

	b.db.Exec("select outbox.drop_ended_holds(1)")
	require.Empty(t, testdb.Column[string](b.db, brokenRules))
}
