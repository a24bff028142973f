package subscriber_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

// childConfig is the part of a subscriber's Config that a test gives a worker process.
type childConfig struct {
	URL         string
	MaxAttempts int
	MaxRepeats  int
	SkipDead    bool
	PauseIn     string // a UUID, in which the worker waits for the signal to go on
}

// The worker process prints the UUID of each message that it starts. It acks them all,
// except that it exits in "poison".
func init() {
	children["worker"] = func(args []string) {
		var c childConfig
		must(json.Unmarshal([]byte(args[0]), &c))
		pool, err := pgxpool.New(context.Background(), c.URL)
		must(err)
		sub, err := subscriber.New(pool, subscriber.Config{
			Lease: shortLease, PollInterval: 50 * time.Millisecond, MaxAttempts: c.MaxAttempts, MaxRepeats: c.MaxRepeats, SkipDead: c.SkipDead,
		}, nil)
		must(err)
		messages, err := sub.Subscribe(context.Background(), "t")
		must(err)
		goOn := make(chan struct{})
		go func() {
			for input := bufio.NewScanner(os.Stdin); input.Scan(); { // until the test ends, however it does
				close(goOn)
			}
			os.Exit(0)
		}()
		for msg := range messages {
			fmt.Println(msg.UUID)
			switch msg.UUID {
			case "poison":
				os.Exit(3)
			case c.PauseIn:
				<-goOn
			}
			msg.Ack()
		}
	}
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// startWorker returns the UUIDs that a new worker process starts, on a channel that closes
// when it has exited, and functions that end its pause and kill it with SIGKILL.
func startWorker(t *testing.T, config childConfig) (started <-chan string, goOn, kill func()) {
	t.Helper()
	argument, err := json.Marshal(config)
	require.NoError(t, err)
	ctx, kill := context.WithCancel(t.Context())
	t.Cleanup(kill)
	cmd := exec.CommandContext(ctx, os.Args[0], "worker", string(argument))
	cmd.Stderr = os.Stderr
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	ids := make(chan string, 100_000)
	go func() {
		defer close(ids)
		for lines := bufio.NewScanner(output); lines.Scan(); {
			ids <- lines.Text()
		}
		_ = cmd.Wait() // it was killed, or crashed on purpose
	}()
	return ids, func() { fmt.Fprintln(input) }, kill
}

func TestKilledWorkerRepeatsAtMostMaxRepeatsOfAKey(t *testing.T) {
	t.Parallel()
	for _, maxRepeats := range []int{1, 5} {
		t.Run(strconv.Itoa(maxRepeats), func(t *testing.T) {
			t.Parallel()
			db := testdb.New(t)
			const perKey = 60
			keys := []string{"a", "b", "c"}
			for _, key := range keys {
				publish(t, db, "t", run(key, perKey)...)
			}
			started, goOn, kill := startWorker(t, childConfig{URL: db.URL, MaxRepeats: maxRepeats, PauseIn: "a10"})
			last := map[string]int{} // the number of each key's last run
			note := func(id string) (key string, n, previous int) {
				n, err := strconv.Atoi(id[1:])
				require.NoError(t, err)
				key, previous = id[:1], last[id[:1]]
				last[key] = n
				return key, n, previous
			}
			for last["a"] < 10 {
				note(testdb.Receive(t, started))
			}
			// With no ack stored any more, the worker runs as far ahead as it ever may.
			blocker := db.Begin()
			_, err := blocker.Exec(t.Context(), "select from outbox.subscriptions for update")
			require.NoError(t, err)
			goOn()
			db.Await("select exists (select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock')")
			time.Sleep(100 * time.Millisecond)
			kill()
			for id := range started {
				note(id)
			}
			db.Exec("select pg_terminate_backend(pid) from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'")
			require.NoError(t, blocker.Rollback(t.Context()))

			messages := subscribe(t, db.Pool, "t", subscriber.Config{})
			resumed := map[string]bool{}
			for range testdb.Value[int](db, `select (select count(*) from outbox.deliveries)
				+ (select count(*) from outbox.messages m, outbox.subscriptions s where not outbox.admitted(s, m.id, m.xid))`) {
				msg := testdb.Receive(t, messages)
				key, n, previous := note(msg.UUID)
				if repeats := previous + 1 - n; resumed[key] {
					require.Zero(t, repeats, "%s follows %d", msg.UUID, previous)
				} else {
					require.True(t, 0 <= repeats && repeats <= maxRepeats, "%s follows %d", msg.UUID, previous)
				}
				resumed[key] = true
				msg.Ack()
			}
			require.Equal(t, map[string]int{"a": perKey, "b": perKey, "c": perKey}, last)
			db.AwaitDrained()
		})
	}
}

func TestMessageThatCrashesItsWorkerBecomesADeadLetter(t *testing.T) {
	t.Parallel()
	for _, skipDead := range []bool{false, true} {
		t.Run(fmt.Sprint("SkipDead=", skipDead), func(t *testing.T) {
			t.Parallel()
			db := testdb.New(t)
			batch := []*message.Message{keyed("k", "poison"), keyed("k", "follower")}
			for _, id := range numbered("healthy", 9) {
				batch = append(batch, keyed(id, id))
			}
			publish(t, db, "t", batch...)

			runs := map[string]int{}
			config := childConfig{URL: db.CrashURL(), MaxAttempts: 3, SkipDead: skipDead}
			for crashes := 1; crashes <= 3; crashes++ {
				started, _, _ := startWorker(t, config)
				for runs["poison"] < crashes {
					runs[testdb.Receive(t, started)]++
				}
				db.ExpireCrashed() // saves the wait
			}
			started, _, kill := startWorker(t, config)
			db.AwaitDrained()
			kill()
			for id := range started {
				runs[id]++
			}

			require.Equal(t, 3, runs["poison"])
			for _, id := range numbered("healthy", 9) {
				require.Positive(t, runs[id], id)
			}
			want := []string{"poison dead 3", "follower waiting 0"}
			if skipDead {
				want = want[:1]
			}
			require.Equal(t, want, unfinished(db))
			require.Equal(t, skipDead, runs["follower"] > 0)
			require.Contains(t, testdb.Value[string](db, "select last_error from outbox.deliveries where state = 'dead'"), "crash")
		})
	}
}
