package store

import (
	"context"
	"encoding/json"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/wire"
)

// Exchange is one call of the SQL function exchange.
type Exchange struct {
	Lease     int64
	Claim     int64
	Known     int64
	LeaseTime time.Duration
	Notify    bool
	// Admit is how many messages to read from the log, leased or not.
	Admit int
	// Ahead is how many it may read in order to rank them, even with no room.
	Ahead int
	// Patient overrides the server's statement_timeout: see Patiently.
	Patient bool
	// Worker names the process.
	Worker string
	Slow   SlowRuns
	wire.Results
	wire.Demand
}

// SlowRuns counts the runs that have lasted for long, and has the oldest with their ages in microseconds.
type SlowRuns struct {
	Count     int
	IDs, Ages []int64
}

// Reply is the outcome of an exchange.
type Reply struct {
	// Lost means that the lease is gone, and that nothing was stored or taken.
	Lost   bool
	Paused bool
	// NewPattern is the subscription's, if that is not the worker's. Then it is also Paused.
	NewPattern string
	// Yielded means that nothing was taken, to leave a backlog to another worker.
	Yielded bool
	// Claimed holds the newly leased messages, each lane in order. Fetch reads them, unless they are Read.
	Claimed []wire.Claimed
	Read    bool
	// Bytes is their size.
	Bytes int64
	// Stalled lists the deliveries that could not be given back yet.
	Stalled []int64
	// More means that the log has more to admit.
	More bool
	// Contended means that most of what was admitted had to queue behind held lanes.
	Contended bool
	// Behind means that there is more to rank, which should not wait for room.
	Behind bool
	// BackedUp means that one of OpenLanes has due messages parked behind those held.
	BackedUp bool
	// StartWithin is how long after the exchange was sent a rate allows Claimed to start, or 0 for ever.
	StartWithin time.Duration
	// NextDue is the wait until something admitted can be leased, a day at most.
	NextDue time.Duration
}

const exchangeQuery = `
	select status, ids, attempts, suspicions, bytes, stalled, more, contended, wait_us, coalesce(new_pattern, ''),
	       behind, coalesce(backed_up, false), coalesce(start_within_us, 0), messages
	from @schema@.exchange(
		p_subscription => $1::integer, p_serial => $2::boolean, p_dead_blocks => $3::boolean,
		p_lease => $4::bigint, p_claim => $5::bigint, p_known => $6::bigint,
		p_lease_time => $7::bigint * interval '1 microsecond', p_notify => $8::boolean,
		p_room => $9::integer, p_bytes => $10::bigint, p_run => $11::integer, p_slots => $12::integer,
		p_suspect => $13::boolean, p_admit => $14::integer, p_hungry => $15::boolean,
		p_acks => $16::bigint[], p_ack_runs => $17::bigint[], p_given_back => coalesce($18::bigint[], '{}'), p_failures => $19::text::jsonb,
		p_holding => $20::boolean, p_lanes => coalesce($21::text[], '{}'), p_full_lanes => coalesce($22::text[], '{}'),
		p_group => $23::text, p_pattern => $24::text, p_keep_alive => nullif($25::bigint, 0) * interval '1 microsecond',
		p_worker => nullif($26::text, ''), p_slow => $27::integer, p_slow_ids => $28::bigint[], p_slow_us => $29::bigint[],
		p_ahead => $30::integer, p_open_lanes => $31::text[], p_remarks => nullif($32::text, '')::jsonb)`

// Exchange stores a worker's results and leases its next messages. After an error the
// outcome is unknown: send the results again with the next Claim and the same Known.
func (s *Store) Exchange(ctx context.Context, pool *pgxpool.Pool, sub *Subscription, x *Exchange) (Reply, error) {
	failures, err := encodeFailures(x.Failures)
	if err != nil {
		return Reply{}, err
	}
	remarks, err := encodeRemarks(x.Remarks)
	if err != nil {
		return Reply{}, err
	}
	var (
		reply                Reply
		status               string
		ids                  []int64
		attempts, suspicions []int32
		waitMicroseconds     *int64
		startMicroseconds    int64
		messages             *string
	)
	settings := ""
	if x.Patient {
		settings = patienceQuery
	}
	acks, ackRuns := splitRuns(x.Acks)
	err = s.readCommittedWith(ctx, pool, settings, exchangeQuery, []any{
		sub.ID, sub.Serial, sub.DeadBlocks,
		x.Lease, x.Claim, x.Known, Microseconds(x.LeaseTime), x.Notify,
		x.Room, x.Bytes, x.Run, x.Slots, x.Suspect, x.Admit, x.Hungry,
		acks, ackRuns, x.GivenBack, failures,
		x.Holding, x.Lanes, x.FullLanes, sub.storedGroup(), sub.Pattern, Microseconds(sub.Lifetime),
		x.Worker, x.Slow.Count, x.Slow.IDs, x.Slow.Ages, x.Ahead, x.OpenLanes, remarks,
	}, scanInto([]any{
		&status, &ids, &attempts, &suspicions, &reply.Bytes, &reply.Stalled, &reply.More, &reply.Contended, &waitMicroseconds, &reply.NewPattern,
		&reply.Behind, &reply.BackedUp, &startMicroseconds, &messages,
	}))
	if err != nil {
		return Reply{}, err
	}
	reply.Lost, reply.Paused, reply.Yielded = status == "lost", status == "paused", status == "yielded"
	reply.NextDue = untilDue(waitMicroseconds)
	reply.StartWithin = time.Duration(startMicroseconds) * time.Microsecond

	reply.Claimed = make([]wire.Claimed, len(ids))
	for i, id := range ids {
		reply.Claimed[i].ID = id
	}
	for i := range attempts {
		reply.Claimed[i].Attempts, reply.Claimed[i].Suspicion = int(attempts[i]), int(suspicions[i])
	}
	if reply.Read = messages != nil; reply.Read {
		err = unpack(*messages, reply.Claimed)
	}
	return reply, err
}

func untilDue(waitMicroseconds *int64) time.Duration {
	const longest = 24 * time.Hour
	if waitMicroseconds == nil {
		return longest
	}
	return time.Duration(max(min(*waitMicroseconds, longest.Microseconds()), 0)) * time.Microsecond
}

// Surveyed is the outcome of an idle poll.
type Surveyed struct {
	// Quiet has the subscriptions with nothing to admit, each with what an exchange would give as NextDue.
	Quiet map[int32]time.Duration
	// More means that this holds only for a part of the log. The next call goes on from there.
	More bool
	// Revisions counts the changes to their names and modes.
	Revisions map[int32]int
}

// Survey polls for idle subscriptions.
func (s *Store) Survey(ctx context.Context, pool *pgxpool.Pool, subscriptions []int32) (Surveyed, error) {
	var (
		found Surveyed
		ids   []int32
		waits []*int64
	)
	const query = `select ids, waits_us, more, revisions from @schema@.survey($1::integer[])`
	if err := s.Patiently(ctx, pool, query, []any{subscriptions}, &ids, &waits, &found.More, &found.Revisions); err != nil {
		return Surveyed{}, err
	}
	found.Quiet = make(map[int32]time.Duration, len(ids))
	for i, id := range ids {
		found.Quiet[id] = untilDue(waits[i])
	}
	return found, nil
}

// Renewal asks for a lease to last for Time from now.
type Renewal struct {
	Subscription int32
	Lease, Known int64
	Time         time.Duration
}

// Renew extends leases without an exchange, and returns the ids of those that it could.
func (s *Store) Renew(ctx context.Context, pool *pgxpool.Pool, renewals []Renewal) (renewed []int64, err error) {
	var (
		subscriptions        []int32
		leases, known, times []int64
	)
	for _, r := range renewals {
		subscriptions, leases = append(subscriptions, r.Subscription), append(leases, r.Lease)
		known, times = append(known, r.Known), append(times, Microseconds(r.Time))
	}
	const query = `select @schema@.renew($1::integer[], $2::bigint[], $3::bigint[], $4::bigint[])`
	err = s.Patiently(ctx, pool, query, []any{subscriptions, leases, known, times}, &renewed)
	return renewed, err
}

func encodeFailures(failures map[int64]wire.Failure) (string, error) {
	type verdict struct {
		Error    string `json:"error"`
		Spend    bool   `json:"spend"`
		Delay    int64  `json:"delay_us"`
		Dead     bool   `json:"dead"`
		Unblock  bool   `json:"unblock"`
		Lapsed   bool   `json:"lapsed"`
		WaitsFor string `json:"waits_for"`
	}
	verdicts := make(map[int64]verdict, len(failures))
	for id, f := range failures {
		verdicts[id] = verdict{f.Error, f.Spend, Microseconds(f.Delay), f.Dead, f.Unblock, f.Lapsed, f.WaitsFor}
	}
	text, err := json.Marshal(verdicts)
	return wire.CleanJSON(text), err
}

// encodeRemarks returns "" if there are none.
func encodeRemarks(remarks map[int64]*wire.Remark) (string, error) {
	if len(remarks) == 0 {
		return "", nil
	}
	type remark struct {
		Detail  json.RawMessage `json:"detail,omitempty"`
		Discard bool            `json:"discard,omitempty"`
		Sign    wire.Sign       `json:"sign,omitempty"`
		Slow    bool            `json:"slow,omitempty"`
		Wait    int64           `json:"wait_us,omitempty"`
		Longest int64           `json:"longest_us,omitempty"`
	}
	all := make(map[int64]remark, len(remarks))
	for id, r := range remarks {
		all[id] = remark{r.Detail, r.Discard, r.Sign, r.Slow, Microseconds(r.Wait), Microseconds(r.LongestRest)}
	}
	text, err := json.Marshal(all)
	return wire.CleanJSON(text), err
}
