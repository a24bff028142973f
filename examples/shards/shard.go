package main

// This file, transfer.go, credit.go and outbox.yaml are the application: what you would
// write. The other files stage the demo.

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/schema"
)

const shardCount = 2

// shardOf gives the one shard that an account lives on.
func shardOf(account int) int { return account % shardCount }

// creditsTopic has the transfers to one shard's accounts, so that no shard reads another's.
func creditsTopic(shard int) string { return fmt.Sprintf("credits.shard-%d", shard) }

// shard is one database, with its accounts, its outbox and its inbox.
type shard struct {
	id   int
	pool *pgxpool.Pool
	pub  *publisher.Publisher
}

func newShard(ctx context.Context, id int, pool *pgxpool.Pool) (*shard, error) {
	if err := schema.Migrate(ctx, pool, schema.Config{}); err != nil {
		return nil, err
	}
	if _, err := pool.Exec(ctx, `create table if not exists accounts (id integer primary key, balance bigint not null)`); err != nil {
		return nil, err
	}
	pub, err := publisher.New(pool, publisher.Config{}, nil)
	if err != nil {
		return nil, err
	}
	return &shard{id: id, pool: pool, pub: pub}, nil
}
