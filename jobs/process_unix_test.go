//go:build unix

package jobs_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/jobs"
)

func init() { children["worker"] = workerMain }

const crashExit = 3

// workerMain runs a job that ends when standard input does, and one that ends the process.
func workerMain(args []string) {
	ctx, stop := jobs.SignalContext(context.Background())
	defer stop()
	context.AfterFunc(ctx, func() { fmt.Println("stopping") })
	pool := must(pgxpool.New(ctx, args[0]))
	defer pool.Close()

	wait := jobs.Define("wait", func(ctx context.Context, what string) error {
		fmt.Println("started")
		_, _ = io.Copy(io.Discard, os.Stdin)
		return write(ctx, what)
	}, jobs.Config{})
	crash := jobs.Define("crash", func(context.Context, string) error {
		os.Exit(crashExit)
		return nil
	}, jobs.Config{Retries: 2})
	w := must(jobs.NewWorker(pool, []jobs.Definition{wait, crash}, jobs.WorkerConfig{ShutdownGrace: time.Hour}, nil))
	check(map[string]func(context.Context) error{"run": w.Run, "burst": w.Burst}[args[1]](ctx))
}

func TestSignals(t *testing.T) {
	t.Parallel()
	for name, second := range map[string]bool{"the first finishes the job": false, "the second stops at once": true} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.enqueue(jobs.Define[string]("wait", nil, jobs.Config{}), "finished", jobs.Options{})
			cmd := exec.CommandContext(t.Context(), os.Args[0], "worker", r.URL, "run")
			cmd.Stderr = t.Output()
			stdin, lines := must(cmd.StdinPipe()), bufio.NewScanner(must(cmd.StdoutPipe()))
			require.NoError(t, cmd.Start())
			expect := func(line string) {
				require.True(t, lines.Scan())
				require.Equal(t, line, lines.Text())
			}
			expect("started")
			require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
			expect("stopping")

			if second {
				require.NoError(t, cmd.Process.Signal(syscall.SIGINT))
				require.EqualError(t, cmd.Wait(), "exit status 130")
				assert.Empty(t, r.effects())
				assert.Equal(t, 1, r.count("outbox.deliveries"))
				return
			}
			require.NoError(t, stdin.Close())
			require.NoError(t, cmd.Wait())
			assert.Equal(t, []string{"finished"}, r.effects())
			assert.Zero(t, r.count("outbox.deliveries"))
		})
	}
}

func TestAJobThatCrashesItsWorkerDiesByItsOwnLimit(t *testing.T) {
	r := newRig(t)
	r.enqueue(jobs.Define[string]("crash", nil, jobs.Config{}), "", jobs.Options{})
	for range 3 {
		err := exec.CommandContext(t.Context(), os.Args[0], "worker", r.CrashURL(), "burst").Run()
		require.EqualError(t, err, fmt.Sprint("exit status ", crashExit))
		r.ExpireCrashed()
	}
	require.NoError(t, exec.CommandContext(t.Context(), os.Args[0], "worker", r.URL, "burst").Run())
	require.Len(t, r.deadLetters(), 1)
	assert.Contains(t, r.deadLetters()[0], "the last of 3 attempts")
}
