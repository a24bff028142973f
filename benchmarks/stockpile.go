package main

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/wire"
)

// stockpile is an outbox with a large log. It is loaded once, and each trial gets a copy.
type stockpile struct {
	name string
	// lots follow each other in the log.
	lots []lot
}

// lot is some messages of one tenant, or for "" of none.
type lot struct {
	tenant   string
	messages int
}

func (s *stockpile) messages() (total int) {
	for _, lot := range s.lots {
		total += lot.messages
	}
	return total
}

// template returns the clause of CREATE DATABASE that copies a stockpile, if there is one.
func (l *lab) template(ctx context.Context, s *stockpile) (string, error) {
	if s == nil {
		return "", nil
	}
	if !l.stocked[s.name] {
		if err := l.load(ctx, s); err != nil {
			return "", fmt.Errorf("load %s: %w", s.name, err)
		}
		l.stocked[s.name] = true
	}
	// From version 15 on, the default is to write the whole copy to the WAL.
	strategy, err := value[string](ctx, l.admin,
		"select case when current_setting('server_version_num')::integer >= 150000 then ' strategy file_copy' else '' end")
	return " template " + s.name + strategy, err
}

func (l *lab) load(ctx context.Context, s *stockpile) error {
	if _, err := l.admin.Exec(ctx, "create database "+s.name); err != nil {
		return err
	}
	pool, err := connect(ctx, l.server.URL(s.name))
	if err != nil {
		return err
	}
	defer pool.Close()
	if _, err := openOutbox(ctx, pool, workload{}); err != nil {
		return err
	}
	from := 0
	for _, lot := range s.lots {
		if err := lot.insert(ctx, pool, from); err != nil {
			return err
		}
		from += lot.messages
	}
	_, err = pool.Exec(ctx, "vacuum analyze")
	return err
}

// insert appends the lot in one transaction, with numbers that begin at from.
func (l lot) insert(ctx context.Context, pool *pgxpool.Pool, from int) error {
	const query = `
		with appended as (
			insert into outbox.messages (topic, uuid, metadata, payload)
			select $1::text, lpad(n::text, 36, '0'), case when $3::text <> '' then jsonb_build_object($2::text, $3::text) end,
			       convert_to($4::text || lpad(n::text, $5::integer, '0'), 'UTF8') || $6::bytea
			from generate_series($7::integer, $8::integer) n
		)
		select outbox.wake($1::text)`
	rest := []byte(workload{}.message(0).Payload[len(payloadPrefix)+numberDigits:])
	_, err := pool.Exec(ctx, query, topic, wire.TenantEntry, l.tenant, payloadPrefix, numberDigits, rest, from, from+l.messages-1)
	return err
}
