package main

import (
	"net/url"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func TestEveryCommandHasHelp(t *testing.T) {
	const password = "hunter2"
	t.Setenv("DATABASE_URL", "postgres://app:"+password+"@localhost/app")
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		path := strings.Fields(cmd.CommandPath())[1:]
		got := invoke(t, append(path, "--help")...)
		assert.Zero(t, got.code, path)
		assert.NotEmpty(t, cmd.Short, path)
		assert.Contains(t, got.stdout, "Usage:\n  "+cmd.CommandPath())
		assert.NotContains(t, got.stdout+got.stderr, password, path)
		for _, child := range cmd.Commands() {
			assert.Contains(t, got.stdout, child.Short)
			visit(child)
		}
	}
	visit(newRoot())
}

func TestCompletion(t *testing.T) {
	t.Parallel()
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		got := invoke(t, "completion", shell)
		assert.Zero(t, got.code, shell)
		assert.Contains(t, got.stdout, cobra.ShellCompRequestCmd, shell)
	}
	assert.Contains(t, invoke(t, cobra.ShellCompRequestCmd, "migrate", "st").stdout, "status\t")
}

func TestVersion(t *testing.T) {
	defer func(old string) { version = old }(version)
	version = "v1.2.3"
	assert.Equal(t, invocation{stdout: "outbox version v1.2.3\n"}, invoke(t, "--version"))
}

func TestMistakesOnTheCommandLine(t *testing.T) {
	t.Setenv("DATABASE_URL", "")
	for want, args := range map[string][]string{
		"Did you mean this?\n\tmigrate":           {"migrat"},
		"unknown flag: --force":                   {"migrate", "--force"},
		`invalid argument "one"`:                  {"migrate", "sql", "--after", "one"},
		"set DATABASE_URL or pass --database-url": {"migrate"},
	} {
		got := invoke(t, args...)
		assert.Equal(t, exitUsage, got.code, args)
		assert.Contains(t, got.stderr, want)
		assert.Contains(t, got.stderr, `--help" for usage`)
		assert.Empty(t, got.stdout)
	}
}

func TestDatabaseComesFromFlagThenEnvironment(t *testing.T) {
	t.Setenv("DATABASE_URL", testdb.New(t).URL)
	assert.Zero(t, invoke(t, "migrate", "status").code)
	assert.Equal(t, exitPending, invoke(t, "migrate", "status", "--database-url", testdb.Empty(t).URL).code)
}

func TestPasswordIsNeverPrinted(t *testing.T) {
	t.Parallel()
	const password = "hunter2"
	server, err := url.Parse(testdb.Empty(t).URL)
	require.NoError(t, err)
	for address, code := range map[string]int{
		"postgres://nobody:" + password + "@" + server.Host + "/absent":                     exitFailure,
		"postgres://" + server.Host + "/absent?user=nobody&password=" + password:            exitFailure,
		"host=" + server.Hostname() + " port=" + server.Port() + " user=x password=hunter2": exitFailure,
		"postgres://nobody:" + password + "%zz@" + server.Host + "/absent":                  exitUsage,
		"postgres://nobody:" + password + "@" + server.Host + "/absent?sslmode=maybe":       exitUsage,
		"password='" + password: exitUsage,
	} {
		got := invoke(t, "migrate", "--database-url", address)
		assert.Equal(t, code, got.code, address)
		assert.NotEmpty(t, got.stderr)
		assert.NotContains(t, got.stdout+got.stderr, password)
	}
}
