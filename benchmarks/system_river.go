package main

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

// riverSystem is River. A zero duration is its default; it has none for Workers.
type riverSystem struct {
	Workers  int
	Cooldown time.Duration
	Poll     time.Duration
}

type riverArgs struct {
	Text string `json:"text"`
}

func (riverArgs) Kind() string { return topic }

func (s *riverSystem) config() *river.Config {
	return &river.Config{FetchCooldown: s.Cooldown, FetchPollInterval: s.Poll, Logger: errorLog}
}

func (s *riverSystem) open(ctx context.Context, pool *pgxpool.Pool, w workload) (queue, error) {
	migrator, err := rivermigrate.New(riverpgxv5.New(pool), &rivermigrate.Config{Logger: errorLog})
	if err != nil {
		return nil, err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return nil, err
	}
	client, err := river.NewClient(riverpgxv5.New(pool), s.config())
	return &riverQueue{pool: pool, client: client, w: w}, err
}

func (s *riverSystem) consume(ctx context.Context, pool *pgxpool.Pool, h handler) error {
	config := s.config()
	config.Queues = map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: s.Workers}}
	config.Workers = river.NewWorkers()
	river.AddWorker(config.Workers, river.WorkFunc(func(ctx context.Context, job *river.Job[riverArgs]) error {
		number, err := numberOfText(job.Args.Text)
		if err != nil {
			return err
		}
		h.handle(number)
		if !h.WriteRow {
			return nil
		}
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, insertRow, number); err != nil {
				return err
			}
			_, err := river.JobCompleteTx[*riverpgxv5.Driver](ctx, tx, job)
			return err
		})
	}))
	client, err := river.NewClient(riverpgxv5.New(pool), config)
	if err != nil {
		return err
	}
	running := context.WithoutCancel(ctx)
	if err := client.Start(running); err != nil {
		return err
	}
	<-ctx.Done()
	return client.Stop(running)
}

type riverQueue struct {
	pool   *pgxpool.Pool
	client *river.Client[pgx.Tx]
	w      workload
}

func (q *riverQueue) args(number int) riverArgs { return riverArgs{Text: string(q.w.text(number))} }

func (q *riverQueue) load(ctx context.Context, from, to int) error {
	return batches(q.w, from, to,
		func(number int) river.InsertManyParams {
			job := river.InsertManyParams{Args: q.args(number)}
			if q.w.Priorities > 0 {
				// River's highest is 1.
				job.InsertOpts = &river.InsertOpts{Priority: q.w.Priorities - q.w.priority(number)}
			}
			return job
		},
		func(batch []river.InsertManyParams) error {
			_, err := q.client.InsertManyFast(ctx, batch)
			return err
		})
}

func (q *riverQueue) publish(ctx context.Context, tx pgx.Tx, number int) error {
	_, err := q.client.InsertTx(ctx, tx, q.args(number), nil)
	return err
}

// The query walks River's own index from the newest job, so that it costs River no time.
func (q *riverQueue) stored(ctx context.Context) (bool, error) {
	return value[bool](ctx, q.pool, `
		select (select id from river_job where state = 'running' and queue = 'default'
		        order by priority desc, scheduled_at desc, id desc limit 1) is null`)
}

func (q *riverQueue) table() string   { return "river_job" }
func (q *riverQueue) channel() string { return "public.river_insert" }
