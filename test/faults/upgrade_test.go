//go:build faults && unix

package faults

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/schema"
)

// buildRelease builds a commit's own fault suite, whose processes record in the same history.
// It also returns the commit's version of the schema.
func buildRelease(t *testing.T, commit string) (program string, version int) {
	succeed := func(program string, args ...string) {
		output, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput()
		require.NoError(t, err, "%s %v: %s", program, args, output)
	}
	tree, dir := t.TempDir(), t.TempDir()
	archive, program := filepath.Join(dir, "tree.tar"), filepath.Join(dir, "faults")
	succeed("git", "-C", "../..", "archive", "--output", archive, commit)
	succeed("tar", "-xf", archive, "-C", tree)
	suites := get(filepath.Glob(filepath.Join(tree, "*", "faults", "history.go")))
	require.Len(t, suites, 1, "the fault suite of %s", commit)
	succeed("go", "test", "-C", filepath.Dir(suites[0]), "-c", "-tags", "faults", "-buildvcs=false", "-vet=off", "-o", program)
	return program, len(get(filepath.Glob(filepath.Join(tree, "schema", "migrations", "[0-9]*"))))
}

var missingFunction = regexp.MustCompile(`function outbox\.\w+\(.*\) does not exist`)

// TestUpgradeUnderFaults starts on the last release. It migrates under faults, and then has each
// fault once with processes of both releases.
func TestUpgradeUnderFaults(t *testing.T) {
	old, version := buildRelease(t, *released)
	r := emptyRig(t, chooseSeed(t), workload{Rate: 200, Hot: 0.1, Effects: 0.4, Slow: 0.4, Watched: 0.3})
	for _, m := range get(schema.Migrations(schema.Config{}))[:version] { // a released migration never changes
		r.exec(m.SQL)
	}
	r.install("tables.sql")
	r.start(old, shipping+1)
	r.await(r.pool, `select count(*) > 100 from effects`)

	r.migrate()
	migrated := Now()
	r.install("outcomes.sql")
	current := get(os.Executable())
	r.workers[1].deploy(current)
	r.awaitGroups(len(patterns))
	// An old worker's exchange that spans the script's commit fails, and is repeated. None does later.
	spanning := slices.DeleteFunc(r.unexplainedErrors(), func(line string) bool { return !missingFunction.MatchString(line) })
	r.publishers[1].deploy(current)
	r.inject(len(faults)/2, faultGap/2)
	r.workers[2].deploy(current)
	r.operator.deploy(current)
	r.inject(len(faults)-len(faults)/2, faultGap/2)

	history := r.finish(patience)
	// Workers of the first release do not mark last attempts.
	history.Groups[billing].MaxAttempts, history.Groups[shipping].MaxAttempts = 0, 0
	report := Check(history)
	t.Log(report)
	assert.Empty(t, report.Anomalies)
	assert.ElementsMatch(t, spanning, r.unexplainedErrors())

	runs := map[string]int{}
	for _, e := range history.Events {
		switch {
		case e.Kind != Started || e.Group > shipping:
		case e.Time < migrated:
			runs["old workers, before"]++
		case e.Attempt == 0:
			runs["old workers, after"]++
		default:
			runs["new workers"]++
		}
	}
	t.Log("runs in the shared groups:", runs)
	assert.Len(t, runs, 3, "a run without all three proves too little")
}

// migrate crashes the server under the first try, once that has asked for its locks.
func (r *rig) migrate() {
	pool, err := pgxpool.New(r.t.Context(), r.server.URL("postgres")+"&application_name=migration")
	require.NoError(r.t, err)
	defer pool.Close()
	ctx, cancel := context.WithTimeout(r.t.Context(), 2*patience)
	defer cancel()

	// This reader keeps the script from its end.
	reader, err := r.pool.Begin(ctx)
	require.NoError(r.t, err)
	defer func() { _ = reader.Rollback(ctx) }()
	_, err = reader.Exec(ctx, `lock table outbox.deliveries in access share mode`)
	require.NoError(r.t, err)
	first := make(chan error, 1)
	go func() { first <- schema.Migrate(ctx, pool, schema.Config{}) }()
	r.await(r.pool, `
		select count(*) > 0 from pg_locks join pg_stat_activity using (pid)
		where application_name = 'migration' and relation = 'outbox.deliveries'::regclass and mode = 'ShareUpdateExclusiveLock'`)
	fmt.Fprintf(r.log, "harness %s crash in the migration\n", Now())
	r.server.Crash()
	require.Error(r.t, <-first)
	r.crash()
	pool.Reset()

	since := Now()
	r.await(r.pool, `select count(*) > 100 from effects where since > $1`, int64(since))
	r.freeze(r.pick(r.workers)) // its leases are for the new schema to take over
	time.Sleep(upTo(r.random, lease/2))
	fmt.Fprintf(r.log, "harness %s migration\n", Now())
	require.NoError(r.t, schema.Migrate(ctx, pool, schema.Config{}))
}
