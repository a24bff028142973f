//go:build unix

package inbox_test

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/subscriber"
)

const (
	ledgerAccounts  = 500
	ledgerTransfers = 10_000
	ledgerLease     = 2 * time.Second
)

type transfer struct{ From, To, Amount int }

func init() { children["ledger"] = ledgerWorker }

// ledgerWorker applies transfers, and publishes a receipt for each. Some of its runs fail
// or panic after their writes, and some are nacked after their commit.
func ledgerWorker(args []string) {
	url, name := args[0], args[1]
	config := must(pgxpool.ParseConfig(url))
	config.MaxConns, config.ConnConfig.RuntimeParams["application_name"] = 5, name
	pool := must(pgxpool.NewWithConfig(context.Background(), config))
	pub := must(publisher.New(pool, publisher.Config{}, nil))

	apply := func(m *message.Message) error {
		var tr transfer
		must(0, json.Unmarshal(m.Payload, &tr))
		// Locking both accounts in one order keeps transfers from deadlocking.
		err := new(rig).exec(m.Context(), `
			with locked as (select id from accounts where id in ($1, $2) order by id for no key update)
			update accounts a set balance = balance + case a.id when $1 then -$3::bigint else $3 end
			from locked where a.id = locked.id`, tr.From, tr.To, tr.Amount)
		if err == nil {
			err = pub.Publish("receipt", message.NewMessageWithContext(m.Context(), m.UUID, []byte(name)))
		}
		switch luck := rand.N(100); {
		case luck < 3:
			return errBoom
		case luck < 4:
			panic("boom")
		}
		return err
	}
	nackSome := func(h message.HandlerFunc) message.HandlerFunc {
		return func(m *message.Message) ([]*message.Message, error) {
			if _, err := h(m); err != nil || rand.N(100) > 0 {
				return nil, err
			}
			return nil, errBoom
		}
	}
	serve(pool, subscriber.Config{Lease: ledgerLease, Concurrency: 8, MaxAttempts: -1},
		apply, nackSome, must(inboxmw.New(pool, inboxmw.Config{IdleTimeout: ledgerLease})))
}

// newTransfers returns two copies of each transfer, and the balances that they lead to.
// Half of the pairs have no key, and so can run at the same moment.
func newTransfers() (messages []*message.Message, balances []int) {
	random := rand.New(rand.NewPCG(1, 2))
	balances = make([]int, ledgerAccounts)
	for i := range ledgerTransfers {
		tr := transfer{From: random.IntN(ledgerAccounts), Amount: 1 + random.IntN(1_000_000)}
		tr.To = (tr.From + 1 + random.IntN(ledgerAccounts-1)) % ledgerAccounts
		balances[tr.From] -= tr.Amount
		balances[tr.To] += tr.Amount
		m := message.NewMessage("transfer-"+strconv.Itoa(i), must(json.Marshal(tr)))
		if i%2 == 0 {
			outbox.SetKey(m, strconv.Itoa(tr.From))
		}
		messages = append(messages, m, m)
	}
	// Some copies stay side by side, and others go to different workers.
	for i := 0; i < len(messages); i += 3 {
		j := random.IntN(len(messages))
		messages[i], messages[j] = messages[j], messages[i]
	}
	return messages, balances
}

func TestLedger(t *testing.T) {
	t.Parallel()
	r := newRig(t, "pgx")
	r.Exec(`create table accounts (id integer primary key, balance bigint not null default 0) with (fillfactor = 20)`)
	r.Exec(`insert into accounts select generate_series(0, $1 - 1)`, ledgerAccounts)
	messages, balances := newTransfers()

	// The messages come in parts, so that each fault meets work however fast the machine is.
	const parts = 5
	publishPart := func() {
		const size = 2 * ledgerTransfers / parts
		r.publish(messages[:size]...)
		messages = messages[size:]
	}
	// freezeAtWork stops one of the workers while it has a handler's transaction open.
	workers := map[string]*process{}
	freezeAtWork := func() (string, *process) {
		const atWork = `select application_name from pg_stat_activity
			where datname = current_database() and backend_xid is not null and state = 'idle in transaction'`
		for deadline := time.Now().Add(testdb.Patience); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
			names := testdb.Column[string](r.DB, atWork+` limit 1`)
			if len(names) == 0 || workers[names[0]] == nil {
				continue
			}
			name := names[0]
			workers[name].signal(syscall.SIGSTOP)
			time.Sleep(20 * time.Millisecond) // for statements already sent
			if len(testdb.Column[string](r.DB, atWork+` and application_name = $1`, name)) > 0 {
				return name, workers[name]
			}
			workers[name].signal(syscall.SIGCONT)
		}
		require.FailNow(t, "no worker was caught in a transaction")
		return "", nil
	}
	start := func(name string) { workers[name] = startProcess(t, "ledger", r.URL, name) }

	for i := range 4 {
		start("worker " + strconv.Itoa(i))
	}
	for i := range 3 {
		publishPart()
		name, worker := freezeAtWork()
		worker.kill()
		delete(workers, name)
		start("replacement " + strconv.Itoa(i))
		r.awaitProgress(`select count(*) from outbox.inbox`, (i+1)*ledgerTransfers/parts)
	}

	// With a worker frozen, the log drains only once its lease has been taken over.
	publishPart()
	name, frozen := freezeAtWork()
	const unfinished = `select (select count(*) from outbox.deliveries) + count(*)
		from outbox.messages m, outbox.subscriptions s where m.topic = 'in' and not outbox.admitted(s, m.id, m.xid)`
	r.awaitProgress(`select -(`+unfinished+`)`, 0)
	frozen.signal(syscall.SIGCONT)
	publishPart()
	r.awaitProgress(`select -(`+unfinished+`)`, 0)
	t.Logf("%s was frozen; transfers by worker: %q", name, testdb.Column[string](r.DB,
		`select convert_from(payload, 'UTF8') || ': ' || count(*) from outbox.messages where topic = 'receipt' group by payload order by 1`))

	require.Empty(t, messages)
	assert.Equal(t, balances, testdb.Column[int](r.DB, `select balance from accounts order by id`))
	assert.Equal(t, ledgerTransfers, r.count(`outbox.inbox`))
	assert.Equal(t, []int{ledgerTransfers, ledgerTransfers}, testdb.Value[[]int](r.DB,
		`select array[count(*), count(distinct uuid)] from outbox.messages where topic = 'receipt'`))
}

// awaitProgress waits until a query's number reaches the goal, and fails only if it stops
// changing.
func (r *rig) awaitProgress(query string, goal int) {
	r.t.Helper()
	for last, changed := 0, time.Now(); ; time.Sleep(200 * time.Millisecond) {
		n := testdb.Value[int](r.DB, query)
		if n >= goal {
			return
		}
		if n != last {
			last, changed = n, time.Now()
		}
		require.Less(r.t, time.Since(changed), testdb.Patience, "stuck at %d: %s", n, query)
	}
}
