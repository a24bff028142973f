//go:build unix

package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

// process is a worker that runs this test binary in one of the children's roles.
type process struct {
	t   *testing.T
	cmd *exec.Cmd
}

func startProcess(t *testing.T, role string, args ...string) *process {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), os.Args[0], append([]string{role}, args...)...)
	cmd.Stderr = t.Output()
	cmd.Env = append(os.Environ(), "GORACE=halt_on_error=1")
	_, err := cmd.StdinPipe() // the child exits when this closes
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	p := &process{t: t, cmd: cmd}
	t.Cleanup(p.kill)
	return p
}

func (p *process) signal(s syscall.Signal) { require.NoError(p.t, p.cmd.Process.Signal(s)) }

func (p *process) kill() {
	if p.cmd.ProcessState == nil {
		_ = p.cmd.Process.Kill()
		_ = p.cmd.Wait()
		assert.Equal(p.t, -1, p.cmd.ProcessState.ExitCode(), "the worker exited by itself")
	}
}

// serve is the body of a child: it handles topic "in" until it is killed.
func serve(pool *pgxpool.Pool, config subscriber.Config, h message.NoPublishHandlerFunc, middleware ...message.HandlerMiddleware) {
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	config.PollInterval = 50 * time.Millisecond
	config.Backoff = func(int) time.Duration { return time.Millisecond }
	router := must(message.NewRouter(message.RouterConfig{}, watermill.NopLogger{}))
	router.AddConsumerHandler("handler", "in", must(subscriber.New(pool, config, nil)), h).AddMiddleware(middleware...)
	log.Fatal(router.Run(context.Background()))
}

func init() {
	children["hang after commit"] = hangAfterCommit
	children["freeze before commit"] = freezeBeforeCommit
}

// hangAfterCommit commits message 2, and never acks it. Message 1 has no transaction, so
// nothing but its ack says that it is done.
func hangAfterCommit(args []string) {
	pool := must(pgxpool.New(context.Background(), args[0]))
	serve(pool, subscriber.Config{Lease: time.Hour}, func(m *message.Message) error {
		if m.UUID == "1" {
			return nil
		}
		return new(rig).write(m)
	}, func(h message.HandlerFunc) message.HandlerFunc {
		return func(m *message.Message) ([]*message.Message, error) {
			if _, err := h(m); err != nil || m.UUID == "1" {
				return nil, err
			}
			select {}
		}
	}, must(inboxmw.New(pool, noDedup)))
}

func TestAKeyGoesOnAfterItsWorkerDiesBetweenCommitAndAck(t *testing.T) {
	t.Parallel()
	for name, ackStored := range map[string]bool{"the earlier ack is stored": true, "the earlier ack is lost": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, "pgx")
			if !ackStored {
				// An ack deletes the delivery, and strikes it off its lease.
				r.Exec(`create function keep() returns trigger language plpgsql as 'begin return null; end';
					create trigger lose_acks before delete on outbox.deliveries for each row execute function keep();
					create function keep_listed() returns trigger language plpgsql as 'begin new.ids := new.ids + old.ids; return new; end';
					create trigger lose_acks before update on outbox.leases for each row execute function keep_listed()`)
			}
			r.publish(keyed("k", "1"), keyed("k", "2"), keyed("k", "3"))
			worker := startProcess(t, "hang after commit", r.CrashURL())
			r.Await(`select exists (select from outbox.deliveries where message_id = 2 and committed)
				and exists (select from outbox.deliveries where message_id = 1) <> $1`, ackStored)
			worker.kill()
			r.ExpireCrashed()
			r.Exec(`drop function if exists keep, keep_listed cascade`)

			r.consume(subscriber.Config{}, r.write, r.middleware(noDedup))
			r.AwaitDrained()
			assert.Equal(t, []string{"2", "3"}, r.effects())
			assert.Zero(t, r.count("outbox.deliveries"))
		})
	}
}

// freezeBeforeCommit stops its process with a transaction open, and notes how each run ends.
func freezeBeforeCommit(args []string) {
	ctx := context.Background()
	pool := must(pgxpool.New(ctx, args[0]))
	resumed := make(chan os.Signal, 1)
	signal.Notify(resumed, syscall.SIGCONT)
	serve(pool, subscriber.Config{Lease: time.Hour}, func(m *message.Message) error {
		if err := new(rig).exec(m.Context(), `insert into effects (what) values ('frozen')`); err != nil {
			return err
		}
		must(0, syscall.Kill(os.Getpid(), syscall.SIGSTOP))
		<-resumed
		return nil
	}, func(h message.HandlerFunc) message.HandlerFunc {
		return func(m *message.Message) ([]*message.Message, error) {
			_, err := h(m)
			must(pool.Exec(ctx, `insert into endings values ($1)`, fmt.Sprint(err)))
			return nil, err
		}
	}, must(inboxmw.New(pool, inboxmw.Config{IdleTimeout: 2 * time.Second})))
}

func TestAWorkerFrozenBeforeItsCommitHoldsOnlyItsKeyAndOnlyForATime(t *testing.T) {
	t.Parallel()
	r := newRig(t, "pgx")
	r.Exec(`create table endings (err text)`)
	r.publish(keyed("k", "k1"))
	worker := startProcess(t, "freeze before commit", r.URL+"&application_name=frozen")
	var status syscall.WaitStatus
	for !status.Stopped() {
		if _, err := syscall.Wait4(worker.cmd.Process.Pid, &status, syscall.WUNTRACED, nil); !errors.Is(err, syscall.EINTR) {
			require.NoError(t, err)
		}
	}

	// An exchange that it sent before it stopped could still lease the other key.
	r.Exec(`select pg_terminate_backend(pid, 60000) from pg_stat_activity
		where datname = current_database() and application_name = 'frozen' and query !~ 'into effects'`)
	r.publish(keyed("k", "k2"), keyed("other", "other"))
	r.consume(subscriber.Config{}, r.write, r.middleware(inboxmw.Config{}))
	r.Await(`select count(*) > 0 from effects`)
	assert.Equal(t, []string{"other"}, r.effects())

	// The frozen transaction has the inbox record, until the idle timeout ends it.
	r.RevokeLeases()
	r.AwaitDrained()
	worker.signal(syscall.SIGCONT)
	r.Await(`select count(*) > 0 from endings`)
	assert.Contains(t, testdb.Value[string](r.DB, `select err from endings`), "inboxmw:")
	assert.Equal(t, []string{"other", "k1", "k2"}, r.effects())
}
