package main

import (
	"strings"
	"testing"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// invocation is the outcome of one command line.
type invocation struct {
	code           int
	stdout, stderr string
}

// invoke runs a command line in this process.
func invoke(t *testing.T, args ...string) invocation {
	t.Helper()
	var stdout, stderr strings.Builder
	root := newRoot()
	root.SetArgs(args)
	root.SetOut(&stdout)
	root.SetErr(&stderr)
	code := execute(t.Context(), root)
	return invocation{code: code, stdout: stdout.String(), stderr: stderr.String()}
}
