package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/user"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/jobs"
)

// Exit codes of the operator's commands.
const (
	exitNotFound  = 4
	exitConflict  = 5
	exitCutOff    = 6
	exitAttention = 7
)

// operation is what an operator's command has to work with.
type operation struct {
	*admin.Admin
	out, warnings io.Writer
	json, dryRun  bool
	by            string
	searchTimeout time.Duration
	meter         *meter
}

// operator gives cmd a --json flag, and makes it call run with an open outbox.
func operator(db *database, cmd *cobra.Command, run func(ctx context.Context, op *operation, args []string) error) *operation {
	op := &operation{}
	cmd.Flags().BoolVar(&op.json, "json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// An interrupted command still ends its pause and reports what it did.
		ctx, stop := jobs.SignalContext(cmd.Context())
		defer stop()
		pool, err := db.connect(ctx)
		if err != nil {
			return err
		}
		defer pool.Close()
		if op.Admin, err = admin.New(pool, admin.Config{Schema: db.schema, SearchTimeout: op.searchTimeout, HangAfter: db.hangAfter}, nil); err != nil {
			return usageErrorf("%w", err)
		}
		op.out, op.warnings, op.meter = cmd.OutOrStdout(), cmd.ErrOrStderr(), newMeter(cmd.ErrOrStderr())
		defer op.meter.clear()
		return withExitCode(run(ctx, op, args))
	}
	return op
}

// changer is operator for a command that has --dry-run.
func changer(db *database, cmd *cobra.Command, run func(ctx context.Context, op *operation, args []string) error) *operation {
	op := operator(db, cmd, run)
	cmd.Flags().BoolVar(&op.dryRun, "dry-run", false, "say what would change, and change nothing")
	return op
}

// sign gives --by to a command whose changes the history keeps.
func (op *operation) sign(cmd *cobra.Command) {
	cmd.Flags().StringVar(&op.by, "by", "", "who makes the change, as a `name` for the messages' history (default user@host)")
	cmd.PreRun = func(*cobra.Command, []string) {
		if !cmd.Flags().Changed("by") {
			op.by = userAtHost()
		}
	}
}

// userAtHost names who runs the command, as far as the system says. A container may have no
// name for its user.
func userAtHost() string {
	var parts []string
	if u, err := user.Current(); err == nil {
		parts = append(parts, cmp.Or(u.Username, u.Uid))
	}
	if host, err := os.Hostname(); err == nil {
		parts = append(parts, host)
	}
	return shorten(printable(strings.Join(parts, "@"), ""), 80)
}

func withExitCode(err error) error {
	for kind, code := range map[error]int{
		admin.ErrInvalid: exitUsage, admin.ErrNotFound: exitNotFound, admin.ErrConflict: exitConflict, admin.ErrTimeout: exitCutOff,
	} {
		if errors.Is(err, kind) {
			return &exitError{code: code, err: err}
		}
	}
	return err
}

func (op *operation) options() admin.Options {
	return admin.Options{DryRun: op.dryRun, Progress: op.meter.show, By: op.by}
}

// report prints the result of a command: value under --json, and otherwise the line.
func report[T any](op *operation, value T, line string) error {
	op.meter.clear()
	if op.json {
		return printJSON(op.out, value)
	}
	_, err := fmt.Fprintln(op.out, line)
	return err
}

// did chooses the verb for a change that was made, or that a dry run would make.
func (op *operation) did(past, infinitive string) string {
	if op.dryRun {
		return "Would " + infinitive
	}
	return past
}

// warn prints advice, apart from the result.
func (op *operation) warn(format string, args ...any) {
	fmt.Fprintf(op.warnings, format+"\n", args...)
}
