package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// release is the programs of an earlier commit.
type release struct {
	// benchmarks is that commit's version of this program, whose workers take the same orders.
	benchmarks string
	command    string
}

var errNoRelease = errors.New("it needs the git history, and a commit in -released")

// buildRelease builds in the repository's .cache, so that only the first time is slow.
func buildRelease(ctx context.Context, revision string) (release, error) {
	found, err := exec.CommandContext(ctx, "git", "rev-parse", "--show-toplevel", "--verify", "--end-of-options", revision+"^{commit}").Output()
	if err != nil {
		return release{}, errNoRelease
	}
	root, commit, _ := strings.Cut(strings.TrimSpace(string(found)), "\n")
	dir := filepath.Join(root, ".cache", "released", commit)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return release{}, err
	}
	r := release{benchmarks: filepath.Join(dir, "bin", "benchmarks"), command: filepath.Join(dir, "bin", "outbox")}
	archive := filepath.Join(dir, "source.tar")
	for _, step := range [][]string{
		{"git", "-C", root, "archive", "--output", archive, commit},
		{"tar", "-C", dir, "-xf", archive},
		{"go", "build", "-C", dir, "-buildvcs=false", "-o", r.command, "./cmd/outbox"},
		{"go", "build", "-C", filepath.Join(dir, "benchmarks"), "-buildvcs=false", "-o", r.benchmarks, "."},
	} {
		if output, err := exec.CommandContext(ctx, step[0], step[1:]...).CombinedOutput(); err != nil {
			return release{}, fmt.Errorf("%s: %w\n%s", strings.Join(step, " "), err, output)
		}
	}
	return r, nil
}

// drainReleased is drain with the schema and the worker of the last release.
func drainReleased(w workload) measurement {
	return func(ctx context.Context, t *trial) (sample, error) {
		migrate := exec.CommandContext(ctx, t.lab.release.command, "migrate")
		migrate.Env = []string{"DATABASE_URL=" + t.url}
		if output, err := migrate.CombinedOutput(); err != nil {
			return nil, fmt.Errorf("install the released schema: %w\n%s", err, output)
		}
		q, err := attachOutbox(t.pool, w)
		if err != nil {
			return nil, err
		}
		t.program = t.lab.release.benchmarks
		return t.drain(ctx, q, oursSetup, w, 1)
	}
}
