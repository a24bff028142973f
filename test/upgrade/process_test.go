//go:build upgrade && unix

package upgrade

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

// release is the command and the app, as built from one tree.
type release struct{ tree, command, app string }

func succeed(t *testing.T, program string, args ...string) {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput()
	require.NoError(t, err, "%s %v: %s", program, args, output)
}

func build(t *testing.T, tree, app string) release {
	dir := t.TempDir()
	r := release{tree: tree, command: filepath.Join(dir, "outbox"), app: filepath.Join(dir, "app")}
	succeed(t, "go", "build", "-C", tree, "-buildvcs=false", "-o", r.command, "./cmd/outbox")
	succeed(t, "go", "build", "-C", app, "-buildvcs=false", "-o", r.app, ".")
	return r
}

// buildCommit takes a commit's tree from git, and adds the app to it.
func buildCommit(t *testing.T, commit string) release {
	tree, archive := t.TempDir(), filepath.Join(t.TempDir(), "tree.tar")
	succeed(t, "git", "-C", "../..", "archive", "--output", archive, commit)
	succeed(t, "tar", "-xf", archive, "-C", tree)
	app := filepath.Join(tree, "app")
	require.NoError(t, os.CopyFS(app, os.DirFS("app")))
	return build(t, tree, app)
}

// process is a program that runs in the background.
type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

func start(t *testing.T, url, program string, args ...string) *process {
	t.Helper()
	p := &process{t: t, cmd: exec.CommandContext(t.Context(), program, args...), log: filepath.Join(t.TempDir(), "log"), exited: make(chan struct{})}
	log, err := os.Create(p.log)
	require.NoError(t, err)
	p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = []string{"DATABASE_URL=" + url}, log, log
	require.NoError(t, errors.Join(p.cmd.Start(), log.Close()))
	go func() {
		_ = p.cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		<-p.exited
		if t.Failed() {
			t.Logf("%s %v:\n%.3000s", program, args, p.output())
		}
	})
	return p
}

func (p *process) output() string {
	text, _ := os.ReadFile(p.log)
	return string(text)
}

// await waits until the process has printed a text.
func (p *process) await(text string) {
	p.t.Helper()
	require.Eventually(p.t, func() bool { return strings.Contains(p.output(), text) }, testdb.Patience, 10*time.Millisecond, text)
}

// signal returns once the signal has ended the process.
func (p *process) signal(signal syscall.Signal) *process {
	p.t.Helper()
	require.NoError(p.t, p.cmd.Process.Signal(signal))
	testdb.AwaitClosed(p.t, p.exited)
	return p
}

// succeeds waits for the process to exit with 0, and returns what it printed.
func (p *process) succeeds() string {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		require.FailNow(p.t, "the process did not end", p.cmd.Args)
	}
	require.Zero(p.t, p.cmd.ProcessState.ExitCode(), p.cmd.Args)
	return p.output()
}
