package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/watermill-outbox/outbox/admin"
)

func init() { commands = append(commands, newStatsCommand) }

func newStatsCommand(db *database) *cobra.Command {
	var check bool
	cmd := &cobra.Command{
		Use:   "stats",
		Short: "Count the unfinished messages of each subscription",
		Long: `Count the unfinished messages of each subscription, and say what needs attention.

A message counts once for each subscription that has not finished it. LAG is the age of
the oldest ready message. Problems follow the table, the worst first. A critical one means
that messages are stuck: they are dead, keep failing, hang, or wait for a destination that is
down, for a consumer, or in a blocked key.`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().BoolVar(&check, "check", false, "exit with 7 if there is a critical problem")
	addHangAfter(db, cmd)
	operator(db, cmd, func(ctx context.Context, op *operation, _ []string) error {
		stats, err := op.Stats(ctx)
		if err != nil {
			return err
		}
		if op.json {
			err = printJSON(op.out, stats)
		} else {
			err = printStats(op, stats)
		}
		if err == nil && check && len(stats.Problems) > 0 && stats.Problems[0].Severity == admin.Critical {
			return &exitError{code: exitAttention, err: errors.New(problemLine(stats.Problems[0]))}
		}
		return err
	})
	return cmd
}

// addHangAfter gives its flag to a command that judges health.
func addHangAfter(db *database, cmd *cobra.Command) {
	cmd.Flags().DurationVar(&db.hangAfter, "hang-after", 0, "how long a run may last without progress before it is a problem (default 45s)")
}

func printStats(op *operation, stats admin.Stats) error {
	row := func(group, pattern string, c admin.Counts, status string) []string {
		lag := time.Duration(c.OldestReadySeconds * float64(time.Second)).Round(time.Second)
		return []string{
			group, pattern, decimal(c.Ready), decimal(c.InFlight), decimal(c.Scheduled), decimal(c.Retrying),
			decimal(c.Blocked), decimal(c.Dead), lag.String(), status,
		}
	}
	rows := [][]string{{"GROUP", "PATTERN", "READY", "IN FLIGHT", "SCHEDULED", "RETRYING", "BLOCKED", "DEAD", "LAG", "STATUS"}}
	worst := map[admin.Ref]admin.ProblemKind{}
	for _, p := range slices.Backward(stats.Problems) {
		worst[p.Ref] = p.Kind
	}
	for _, s := range stats.Subscriptions {
		status := worst[s.Ref]
		if s.Paused {
			status = admin.ProblemPaused
		} else if s.Unattended {
			status = admin.ProblemNoConsumer
		}
		rows = append(rows, row(s.Group, s.Pattern, s.Counts, strings.ReplaceAll(string(status), "_", " ")))
	}
	if err := printTable(op.out, append(rows, row("TOTAL", " ", stats.Counts, ""))); err != nil {
		return err
	}
	var text strings.Builder
	for _, p := range stats.Problems {
		fmt.Fprintf(&text, "\n%s: %s.\n", strings.ToUpper(string(p.Severity)), problemLine(p))
		if p.Error != "" {
			fmt.Fprintf(&text, "  Error: %s\n", printable(shorten(p.Error, 300), ""))
		}
		if next := nextCommand(p); next != "" {
			fmt.Fprintf(&text, "  See \"outbox %s\".\n", next)
		}
	}
	_, err := fmt.Fprint(op.out, text.String())
	return err
}

func problemLine(p admin.Problem) string {
	if p.Group == "" {
		return p.Text
	}
	return subscriptionName(p.Ref) + " " + p.Text
}

// nextCommand shows more of a problem, or mends it.
func nextCommand(p admin.Problem) string {
	switch {
	case p.Kind == admin.ProblemDead:
		return "list --state dead"
	case p.Kind == admin.ProblemUnsubscribed:
		return "list --state unsubscribed"
	case p.Kind == admin.ProblemPaused:
		return "subscription resume --help"
	case p.MessageID != 0:
		return "show " + decimal(p.MessageID)
	}
	return ""
}
