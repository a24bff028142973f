// Package command_test runs the outbox command as a process, beside other projects' code.
package command_test

import (
	"context"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

const exitFailure = 1

// binary is the command.
var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "command")
	if err != nil {
		log.Fatal(err)
	}
	binary = filepath.Join(dir, "outbox")
	build := exec.CommandContext(context.Background(), "go", "build", "-C", "../..", "-buildvcs=false", "-o", binary, "./cmd/outbox")
	if output, err := build.CombinedOutput(); err != nil {
		log.Fatalf("%v: %s", err, output)
	}
	testdb.Main(m, func() { _ = os.RemoveAll(dir) })
}

// invocation is the outcome of one command line.
type invocation struct {
	code           int
	stdout, stderr string
}

func invoke(t *testing.T, args ...string) invocation {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), binary, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	require.NoError(t, cmd.Start())
	_ = cmd.Wait() // the exit code says how it ended
	return invocation{code: cmd.ProcessState.ExitCode(), stdout: stdout.String(), stderr: stderr.String()}
}
