package main

import (
	"cmp"
	"context"

	"github.com/IBM/sarama"
	"github.com/jackc/pgx/v5"
)

const (
	// interlude is how many credits pass between two steps.
	interlude = 100
	// backlog is how many messages wait for the forwarder before it is killed.
	backlog = 50
)

// causeFaults runs while the transfers do.
func (st *stage) causeFaults(ctx context.Context) error {
	for _, fault := range []func(context.Context) error{st.crashForwarder, st.crashBroker} {
		if err := st.consumers.awaitMore(ctx, interlude); err != nil {
			return err
		}
		if err := fault(ctx); err != nil {
			return err
		}
	}
	return st.consumers.awaitMore(ctx, interlude)
}

// crashForwarder kills a forwarder at the worst moment: Kafka has messages whose acks are not
// yet in the outbox. That moment is brief, so a lock on the outbox's table prolongs it.
func (st *stage) crashForwarder(ctx context.Context) error {
	s := &st.sites[0]
	err := s.withoutAcks(ctx, func([]string) error {
		return await(ctx, "a backlog", func() (bool, error) {
			stats, err := s.admin.Stats(ctx)
			return err == nil && stats.Ready >= backlog, err
		})
	})
	if err != nil {
		return err
	}
	var killing error
	err = await(ctx, "messages in flight", func() (busy bool, err error) {
		err = s.withoutAcks(ctx, func(inFlight []string) error {
			if busy = len(inFlight) > 0; busy {
				killing = st.killOnceSent(ctx, s, inFlight)
			}
			return nil
		})
		return busy, err
	})
	if err := cmp.Or(err, killing); err != nil {
		return err
	}
	st.out.Printf("forwarder %d  restarted", s.id)
	return s.startForwarder()
}

// withoutAcks keeps the forwarder from storing acks while it calls f, with the UUIDs that are in flight.
func (s *site) withoutAcks(ctx context.Context, f func(inFlight []string) error) error {
	return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `lock table outbox.deliveries in exclusive mode`); err != nil {
			return err
		}
		rows, _ := tx.Query(ctx, `select uuid from outbox.messages m join outbox.deliveries d on d.message_id = m.id where d.state = 'leased'`)
		inFlight, err := pgx.CollectRows(rows, pgx.RowTo[string])
		if err != nil {
			return err
		}
		return f(inFlight)
	})
}

func (st *stage) killOnceSent(ctx context.Context, s *site, inFlight []string) error {
	if err := await(ctx, "a send", func() (bool, error) { return st.consumers.arrived(inFlight) > 0, nil }); err != nil {
		return err
	}
	s.killForwarder()
	st.out.Printf("forwarder %d  KILLED with %d messages in flight, at least %d of them already in Kafka", s.id, len(inFlight), st.consumers.arrived(inFlight))
	// Acks that wait for the lock would otherwise be stored after their sender's death.
	return await(ctx, "the forwarder's sessions to end", func() (gone bool, err error) {
		err = s.pool.QueryRow(ctx, `select count(pg_terminate_backend(pid)) = 0 from pg_stat_activity where application_name = $1`, forwarderSession).Scan(&gone)
		return gone, err
	})
}

// crashBroker kills a partition's leader, and restarts it once the others have taken over.
func (st *stage) crashBroker(ctx context.Context) error {
	partitions, err := st.cluster.awaitPartitions(ctx, "the replicas", inSync)
	if err != nil {
		return err
	}
	id, led := partitions[0].Leader, 0
	for _, p := range partitions {
		if p.Leader == id {
			led++
		}
	}
	broker := st.cluster.servers.Brokers[id]
	broker.Crash()
	st.out.Printf("broker %d     KILLED while it led %d of the %d partitions", id, led, len(partitions))

	_, err = st.cluster.awaitPartitions(ctx, "new leaders", func(p *sarama.PartitionMetadata) bool { return p.Leader >= 0 && p.Leader != id })
	if err != nil {
		return err
	}
	st.out.Printf("broker %d     replaced as leader", id)
	// Its port can serve for a moment as the local end of some connection, so a start may fail.
	if err := await(ctx, "the broker to start", func() (bool, error) { return true, broker.Start() }); err != nil {
		return err
	}
	st.out.Printf("broker %d     restarted", id)
	return nil
}
