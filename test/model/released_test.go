//go:build model

package model

import (
	"encoding/json"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// releasedExchange is the statement that workers of the first release send.
const releasedExchange = `
	select * from outbox.exchange(
		$1::integer, $2::boolean, $3::boolean,
		row($4::bigint, $5::bigint, $6::integer, $7::bigint, $8::integer, $9::integer, $10::boolean, $11::boolean),
		$12::integer, $13::bigint, $14::bigint * interval '1 microsecond', $15::boolean,
		$16::bigint[], $17::bigint[], coalesce($18::bigint[], '{}'), $19::text::jsonb,
		$20::boolean, coalesce($21::text[], '{}'), coalesce($22::text[], '{}'))`

// exchangeAsReleased sends every ack as a run of one id. The Store sends only long runs, so this
// takes the other path through the SQL.
func (g *rig) exchangeAsReleased(sub *store.Subscription, x *store.Exchange) (reply store.Reply) {
	type failure struct {
		Error   string `json:"error"`
		Spend   bool   `json:"spend"`
		Delay   int64  `json:"delay_us"`
		Dead    bool   `json:"dead"`
		Unblock bool   `json:"unblock"`
	}
	failures, runs := map[int64]failure{}, []int64{}
	for id, f := range x.Failures {
		failures[id] = failure{f.Error, f.Spend, f.Delay.Microseconds(), f.Dead, f.Unblock}
	}
	for _, id := range x.Acks {
		runs = append(runs, id, id)
	}
	var (
		status               string
		ids                  []int64
		attempts, suspicions []int
	)
	check(g.store.ReadCommitted(g.ctx, g.pool, releasedExchange, []any{
		sub.ID, sub.Serial, sub.DeadBlocks,
		x.Lease, x.Claim, x.Room, x.Bytes, x.Run, x.Slots, x.Suspect, x.Hungry,
		x.Admit, x.Known, x.LeaseTime.Microseconds(), x.Notify,
		[]int64{}, runs, x.GivenBack, string(must(json.Marshal(failures))),
		x.Holding, x.Lanes, x.FullLanes,
	}, &status, &ids, &attempts, &suspicions, &reply.Stalled, &reply.More, &reply.Contended, nil))
	reply.Lost, reply.Paused = status == "lost", status == "paused"
	for _, id := range ids {
		reply.Claimed = append(reply.Claimed, wire.Claimed{ID: id})
	}
	for i := range attempts {
		reply.Claimed[i].Attempts, reply.Claimed[i].Suspicion = attempts[i], suspicions[i]
	}
	return reply
}

func (g *rig) fetchAsReleased(claimed []wire.Claimed) {
	for i := range claimed {
		c := &claimed[i]
		check(g.pool.QueryRow(g.ctx, `select topic, key, uuid, payload from outbox.read_messages($1, '{}')`, []int64{c.ID}).
			Scan(&c.Topic, &c.Key, &c.UUID, &c.Payload))
	}
}
