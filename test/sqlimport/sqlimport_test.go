package sqlimport_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/sqlimport"
)

func TestMovesWhatTheGroupHasNotAcked(t *testing.T) {
	old := newLegacy(t)
	old.publish("orders", numbered(1, 30)...)
	old.consume("orders", "billing", 12)
	old.consume("orders", "ahead", 20)
	old.consume("orders", "behind", 5)

	var progress []sqlimport.Progress
	config := sqlimport.Config{ConsumerGroup: "billing", BatchSize: 10, DryRun: true, Progress: func(p sqlimport.Progress) {
		if !p.Waiting {
			progress = append(progress, p)
		}
	}}
	want := sqlimport.Result{Imported: 18, Topics: map[string]int64{"orders": 18}, OtherGroups: map[string]int64{"ahead": -8, "behind": 7}}
	assert.Equal(t, want, old.mustRun("orders", config))
	assert.Empty(t, old.outbox("uuid"), "a dry run")

	config.DryRun, progress = false, nil
	assert.Equal(t, want, old.mustRun("orders", config))
	assert.Equal(t, numbers(13, 30), old.outbox("uuid"))
	assert.Equal(t, []sqlimport.Progress{{Done: 10, Total: 18}, {Done: 18, Total: 18}}, progress)
	assert.Zero(t, old.mustRun("orders", config).Imported, "a second run")

	old.publish("orders", numbered(31, 31)...)
	for group, next := range map[string]string{"billing": "31", "ahead": "21"} {
		messages, sub := old.subscribe("orders", group)
		assert.Equal(t, next, testdb.Receive(t, messages).UUID, "watermill-sql's own view of group %s", group)
		require.NoError(t, sub.Close())
	}
}

// A transaction that began first delivers first, though its row has the higher offset.
func TestFollowsTransactionOrderAndWaitsForLateCommits(t *testing.T) {
	old := newLegacy(t)
	old.publish("orders", numbered(1, 1)...)
	early := old.begin()
	_, err := early.ExecContext(t.Context(), `select pg_current_xact_id()`)
	require.NoError(t, err)
	old.publish("orders", numbered(3, 3)...)
	require.NoError(t, old.publisher(early).Publish("orders", numbered(2, 2)...))

	commit := sync.OnceValue(early.Commit)
	old.mustRun("orders", sqlimport.Config{NewGroup: true, BatchSize: 1, Progress: func(p sqlimport.Progress) {
		if p.Waiting && p.Done == 1 {
			require.NoError(t, commit())
		}
	}})
	assert.Equal(t, numbers(1, 3), old.outbox("uuid"))
}

func TestRestartsAfterAFailure(t *testing.T) {
	old := newLegacy(t)
	old.publish("orders", numbered(1, 25)...)
	old.consume("orders", "", 0)
	config := sqlimport.Config{BatchSize: 10}

	// Either half of the second batch's transaction fails.
	for table, check := range map[string]string{"outbox.messages": "uuid <> '15'", "watermill_offsets_orders": "offset_acked <> 20"} {
		old.Exec(`alter table ` + table + ` add constraint fault check (` + check + `)`)
		_, err := old.run("orders", config)
		require.ErrorContains(t, err, "fault")
		assert.Equal(t, numbers(1, 10), old.outbox("uuid"))
		old.Exec(`alter table ` + table + ` drop constraint fault`)
	}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result, err := sqlimport.Import(ctx, old.Pool, "orders", sqlimport.Config{BatchSize: 10, Progress: func(p sqlimport.Progress) {
		if p.Done > 0 {
			cancel()
		}
	}})
	require.ErrorIs(t, err, context.Canceled)
	assert.EqualValues(t, 10, result.Imported)

	assert.EqualValues(t, 5, old.mustRun("orders", config).Imported)
	assert.Equal(t, numbers(1, 25), old.outbox("uuid"))
}

func TestImportsAtOnceInEveryQueryMode(t *testing.T) {
	old := newLegacy(t)
	old.publish("orders", numbered(1, 100)...)
	old.consume("orders", "", 0)
	var running sync.WaitGroup
	for _, mode := range []pgx.QueryExecMode{
		pgx.QueryExecModeCacheStatement, pgx.QueryExecModeCacheDescribe, pgx.QueryExecModeDescribeExec,
		pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol,
	} {
		pool := testdb.Connect(t, old.URL, func(c *pgxpool.Config) {
			c.ConnConfig.DefaultQueryExecMode = mode
			c.ConnConfig.RuntimeParams["default_transaction_isolation"] = "serializable"
		})
		running.Go(func() {
			_, err := sqlimport.Import(t.Context(), pool, "orders", sqlimport.Config{BatchSize: 4})
			assert.NoError(t, err, mode)
		})
	}
	running.Wait()
	assert.Equal(t, numbers(1, 100), old.outbox("uuid"))
	assert.Equal(t, numbers(1, 100), old.outbox("convert_from(payload, 'UTF8')::json->>'n'"))
}

func TestTakesTurnsWithAnOldSubscriber(t *testing.T) {
	old := newLegacy(t)
	old.schema.SubscribeBatchSize = 2
	old.publish("orders", numbered(1, 6)...)
	messages, sub := old.subscribe("orders", "")
	testdb.Receive(t, messages).Ack()
	testdb.Receive(t, messages)

	done := make(chan error, 1)
	go func() {
		_, err := old.run("orders", sqlimport.Config{})
		done <- err
	}()
	old.Await(`select exists (select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock')`)
	require.NoError(t, sub.Close())
	require.NoError(t, testdb.Receive(t, done))
	assert.Equal(t, numbers(2, 6), old.outbox("uuid"))
}

func TestReportsRowsPublishedMeanwhile(t *testing.T) {
	old := newLegacy(t)
	old.publish("orders", numbered(1, 2)...)
	result := old.mustRun("orders", sqlimport.Config{NewGroup: true, Progress: func(p sqlimport.Progress) {
		if p.Done == 2 {
			old.publish("orders", numbered(3, 5)...)
		}
	}})
	assert.EqualValues(t, 3, result.Remaining)
	assert.Zero(t, old.mustRun("orders", sqlimport.Config{}).Remaining)
	assert.Equal(t, numbers(1, 5), old.outbox("uuid"))
}

func TestRefusesToDoubleATopicForASecondGroup(t *testing.T) {
	old := newLegacy(t)
	old.publish("orders", numbered(1, 3)...)
	old.consume("orders", "billing", 0)
	old.consume("orders", "email", 0)
	old.mustRun("orders", sqlimport.Config{ConsumerGroup: "billing"})

	for _, dryRun := range []bool{true, false} {
		_, err := old.run("orders", sqlimport.Config{ConsumerGroup: "email", DryRun: dryRun})
		require.ErrorContains(t, err, `already imported for group "billing"`)
		require.ErrorContains(t, err, `deleting the row "outbox-import:outbox:billing" from watermill_offsets_orders`)
	}
	assert.Equal(t, numbers(1, 3), old.outbox("uuid"))

	old.Exec(`delete from watermill_offsets_orders where consumer_group = 'outbox-import:outbox:billing'`)
	assert.EqualValues(t, 3, old.mustRun("orders", sqlimport.Config{ConsumerGroup: "email"}).Imported)
}

func TestStopsBeforeARowThatTheOutboxRefuses(t *testing.T) {
	old := newLegacy(t)
	messages := numbered(1, 6)
	messages[2].Payload = fmt.Appendf(nil, "%q", strings.Repeat("x", 2000))
	messages[4].Metadata.Set("trace", "a\x00b")
	old.publish("orders", messages...)
	config := sqlimport.Config{NewGroup: true, MaxPayloadBytes: 1000, DryRun: true}
	const tooLarge = `the row at offset 3, UUID "3", cannot be imported: the payload has 2002 bytes, over the limit of 1000`

	_, err := old.run("orders", config)
	require.ErrorContains(t, err, tooLarge)
	require.ErrorContains(t, err, `offset 5, UUID "5", cannot be imported: metadata entry "trace": its value contains a NUL byte`)

	config.DryRun = false
	result, err := old.run("orders", config)
	require.ErrorContains(t, err, tooLarge)
	var rowErr *sqlimport.RowError
	require.ErrorAs(t, err, &rowErr)
	assert.EqualValues(t, 3, rowErr.Offset)
	assert.EqualValues(t, 2, result.Imported)

	config.MaxPayloadBytes, config.Skip = 0, []int64{5}
	assert.EqualValues(t, 1, old.mustRun("orders", config).Skipped)
	assert.Equal(t, []string{"1", "2", "3", "4", "6"}, old.outbox("uuid"))
}

func TestLargeRowsMoveInSmallBatches(t *testing.T) {
	old := newLegacy(t)
	old.publish("files", numbered(1, 5)...)
	old.Exec(`alter table watermill_files alter payload set storage external`)
	old.Exec(`update watermill_files set payload = to_json(repeat('x', 1100000))`)
	var steps []int64
	old.mustRun("files", sqlimport.Config{NewGroup: true, Progress: func(p sqlimport.Progress) {
		if !p.Waiting {
			steps = append(steps, p.Done)
		}
	}})
	assert.Equal(t, []int64{2, 4, 5}, steps)
}

// The table is the one that PostgreSQLQueueSchema creates in watermill-sql v4.1.
func TestQueueLayout(t *testing.T) {
	old := newLegacy(t)
	old.Exec(`create table "watermill_reminders" (
		"offset" serial primary key, uuid varchar(36) not null, payload json, metadata json,
		acked boolean not null default false, created_at timestamptz not null default current_timestamp)`)
	old.Exec(`insert into watermill_reminders (uuid, payload, metadata, acked)
		select n, to_json(n), '{"_watermill_delayed_until": "2999-01-01T00:00:00Z"}', n in (1, 4) from generate_series(1, 7) n`)

	_, err := old.run("reminders", sqlimport.Config{ConsumerGroup: "billing"})
	require.ErrorContains(t, err, "is a queue, which has no consumer groups")
	assert.EqualValues(t, 5, old.mustRun("reminders", sqlimport.Config{DryRun: true}).Imported)

	result := old.mustRun("reminders", sqlimport.Config{BatchSize: 2, Skip: []int64{6}})
	assert.Zero(t, result.Remaining)
	assert.Equal(t, []string{"2", "3", "5", "7"}, old.outbox("uuid"))
	assert.Equal(t, []string{"true", "true", "true", "true"}, old.outbox("due_at = '2999-01-01Z'"))
	assert.Equal(t, []string{"6"}, testdb.Column[string](old.DB, `select uuid from watermill_reminders where not acked`))
}

func TestCustomAndOverlongTableNames(t *testing.T) {
	old := newLegacy(t)
	long := "Shop:" + strings.Repeat("order.", 12)
	old.publish(long, numbered(1, 2)...)
	old.consume(long, "", 1)
	old.mustRun(long, sqlimport.Config{})

	old.Exec(`create schema "Legacy"`)
	config := sqlimport.Config{Table: `"Legacy".Events`, OffsetsTable: `"Legacy"."it's @pending@"`}
	old.schema.GenerateMessagesTableName = func(string) string { return config.Table }
	old.offsets.GenerateMessagesOffsetsTableName = func(string) string { return config.OffsetsTable }
	old.publish("orders", numbered(3, 4)...)
	old.consume("orders", "", 1)
	old.mustRun("orders", config)
	assert.Equal(t, []string{long + "2", "orders4"}, old.outbox("topic || uuid"))
}

func TestMistakesAreExplained(t *testing.T) {
	old := newLegacy(t)
	for _, topic := range []string{"orders", "unread", "restored"} {
		old.publish(topic, message.NewMessage("1", []byte(`{}`)))
	}
	old.consume("orders", "billing", 0)
	old.Exec(`update watermill_restored set transaction_id = '9000000000'`)

	for _, c := range []struct {
		topic  string
		config sqlimport.Config
		want   string
	}{
		{"order", sqlimport.Config{}, `no table "watermill_order" on the search path; topics with a table there: ["orders" "restored" "unread"]`},
		{"orders", sqlimport.Config{ConsumerGroup: "biling"}, `group "biling" has never subscribed to it; groups that have: ["billing"]`},
		{"orders", sqlimport.Config{}, `group "" has never subscribed`},
		{"unread", sqlimport.Config{}, `no offsets table "watermill_offsets_unread"`},
		{"restored", sqlimport.Config{NewGroup: true}, "restored from another"},
		{"orders", sqlimport.Config{Table: "outbox.messages"}, "not in a layout of watermill-sql"},
		{"orders", sqlimport.Config{Table: "watermill_orders; drop table watermill_orders"}, "drop table"},
		{"orders", sqlimport.Config{OffsetsTable: "watermill_orders"}, "not an offsets table"},
		{"orders", sqlimport.Config{OffsetsTable: "absent", NewGroup: true}, "no offsets table absent"},
		{"orders", sqlimport.Config{Schema: "absent"}, `schema "absent" is not installed`},
		{"orders", sqlimport.Config{BatchSize: -1}, "BatchSize -1 is outside"},
		{"", sqlimport.Config{}, "the topic is empty"},
	} {
		_, err := old.run(c.topic, c.config)
		assert.ErrorContains(t, err, c.want)
	}
	assert.Empty(t, old.outbox("uuid"))
	_, err := sqlimport.Import(t.Context(), nil, "orders", sqlimport.Config{})
	assert.ErrorContains(t, err, "the pool is nil")
}
