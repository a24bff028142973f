package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/testkit/localserver"
)

// debeziumSystem is Debezium's PostgreSQL connector with its outbox router, in a standalone Kafka Connect.
type debeziumSystem struct {
	jvm []string
	// connector adds to connectorSettings.
	connector []string
}

// connectSettings give the producer the durability of ours, and switch off what is not needed.
var connectSettings = []string{
	"offset.storage.file.filename=offsets", "plugin.discovery=service_load", "topic.tracking.enable=false",
	"key.converter=org.apache.kafka.connect.storage.StringConverter",
	"value.converter=org.apache.kafka.connect.storage.StringConverter",
	"header.converter=org.apache.kafka.connect.storage.StringConverter",
	"producer.acks=all", "producer.enable.idempotence=true", "producer.max.in.flight.requests.per.connection=5",
}

var connectorSettings = []string{
	"name=outbox", "connector.class=io.debezium.connector.postgresql.PostgresConnector", "plugin.name=pgoutput",
	"database.hostname=127.0.0.1", "database.user=postgres", "database.dbname=bench", "database.sslmode=disable",
	"topic.prefix=bench", "table.include.list=public.outboxevent", "publication.autocreate.mode=filtered", "snapshot.mode=no_data",
	"extended.headers.enabled=false", "statistics.metrics.enabled=false",
	"transforms=outbox", "transforms.outbox.type=io.debezium.transforms.outbox.EventRouter",
	"transforms.outbox.route.topic.replacement=${routedByValue}",
}

func (*debeziumSystem) keyed() bool { return true }

// The table has only the columns that the router needs, and no index.
func (*debeziumSystem) open(ctx context.Context, pool *pgxpool.Pool, w workload) (queue, error) {
	_, err := pool.Exec(ctx, "create table outboxevent (id text not null, aggregatetype text not null, aggregateid text not null, payload text not null)")
	return debeziumQueue{pool, w}, err
}

func (s *debeziumSystem) launch(ctx context.Context, t *trial) (process, error) {
	dir, err := os.MkdirTemp("", "outbox-server-")
	if err != nil {
		return process{}, err
	}
	p, err := s.launchIn(ctx, t, dir)
	if err != nil {
		return process{}, errors.Join(err, os.RemoveAll(dir))
	}
	return p, nil
}

func (s *debeziumSystem) launchIn(ctx context.Context, t *trial, dir string) (process, error) {
	rest, err := freeAddress()
	if err != nil {
		return process{}, err
	}
	if err := errors.Join(
		writeProperties(dir, "connect", connectSettings, []string{"bootstrap.servers=" + t.lab.broker.address, "listeners=http://" + rest}),
		writeProperties(dir, "connector", connectorSettings, s.connector, []string{"database.port=" + strconv.Itoa(t.lab.server.Port)}),
	); err != nil {
		return process{}, err
	}
	cmd, err := java(dir, []string{kafkaLibs, debeziumLibs}, slices.Concat(s.jvm, []string{
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "org.apache.kafka.connect.cli.ConnectStandalone", "connect", "connector",
	})...)
	if err != nil {
		return process{}, err
	}
	log := filepath.Join(dir, "log")
	connect, err := localserver.StartProcess(cmd, log, func(context.Context) error {
		streams, err := value[bool](ctx, t.pool, "select exists (select from pg_stat_replication where state = 'streaming')")
		if err == nil && !streams {
			err = errors.New("it does not read its replication slot")
		}
		return err
	})
	if err != nil {
		return process{}, err
	}
	return process{cmd.Process, func() error {
		connect.Stop(os.Kill)
		// Its errors would otherwise pass for mere slowness.
		output, err := os.ReadFile(log)
		fmt.Fprint(os.Stderr, string(output))
		return errors.Join(err, os.RemoveAll(dir), dropSlot(ctx, t.pool))
	}}, nil
}

// dropSlot waits until the server has noticed that the slot's reader is gone.
func dropSlot(ctx context.Context, pool *pgxpool.Pool) error {
	return await(ctx, 20*time.Millisecond, func() (bool, error) {
		dropped, err := pool.Exec(ctx, "select pg_drop_replication_slot(slot_name) from pg_replication_slots where not active")
		return dropped.RowsAffected() > 0, err
	})
}

type debeziumQueue struct {
	pool *pgxpool.Pool
	w    workload
}

func (q debeziumQueue) row(number int) []any {
	msg := q.w.message(number)
	return []any{msg.UUID, topic, q.w.key(number), []byte(msg.Payload)}
}

func (q debeziumQueue) load(ctx context.Context, from, to int) error {
	return batches(q.w, from, to, q.row, func(rows [][]any) error {
		_, err := q.pool.CopyFrom(ctx, pgx.Identifier{q.table()}, []string{"id", "aggregatetype", "aggregateid", "payload"}, pgx.CopyFromRows(rows))
		return err
	})
}

func (q debeziumQueue) publish(ctx context.Context, tx pgx.Tx, number int) error {
	_, err := tx.Exec(ctx, "insert into outboxevent values ($1, $2, $3, $4)", q.row(number)...)
	return err
}

// Connect stores its offset once a minute, and nothing waits for that.
func (debeziumQueue) stored(context.Context) (bool, error) { return true, nil }

func (debeziumQueue) table() string   { return "outboxevent" }
func (debeziumQueue) channel() string { return "" }
