package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/limitfield"
)

// shownTenants is how many of each subscription's tenants the stats show.
const shownTenants = 5

func init() { commands = append(commands, newStatsCommand) }

func newStatsCommand(db *database) *cobra.Command {
	var check bool
	cmd := &cobra.Command{
		Use:   "stats",
		Short: "Count the unfinished messages of each subscription",
		Long: `Count the unfinished messages of each subscription, and say what needs attention.

A message counts once for each subscription that has not finished it. HELD is the part of READY
that a limit or a tenant's pause keeps waiting, and LAG is the age of the oldest of the rest.
The largest tenants follow the table, and then the problems, the worst first. A critical one means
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

var countHeadings = []string{"READY", "IN FLIGHT", "SCHEDULED", "RETRYING", "BLOCKED", "DEAD"}

func countCells(c admin.Counts) []string {
	return []string{decimal(c.Ready), decimal(c.InFlight), decimal(c.Scheduled), decimal(c.Retrying), decimal(c.Blocked), decimal(c.Dead)}
}

func printStats(op *operation, stats admin.Stats) error {
	if err := printTable(op.out, subscriptionRows(stats)); err != nil {
		return err
	}
	if err := printLargestTenants(op, stats); err != nil {
		return err
	}
	return printProblems(op, stats.Problems)
}

func subscriptionRows(stats admin.Stats) [][]string {
	rows := [][]string{slices.Concat([]string{"GROUP", "PATTERN"}, countHeadings, []string{"HELD", "LAG", "STATUS"})}
	worst := map[admin.Ref]admin.ProblemKind{}
	for _, p := range slices.Backward(stats.Problems) {
		worst[p.Ref] = p.Kind
	}
	var (
		held int64
		lag  float64
	)
	for _, s := range stats.Subscriptions {
		status := string(worst[s.Ref])
		switch {
		case s.Paused:
			status = string(admin.ProblemPaused)
		case s.Unattended:
			status = string(admin.ProblemNoConsumer)
		case status == "" && s.Held.Total() > 0:
			status = "held by " + string(limitfield.Holds(s.Held)[0].By)
		}
		held, lag = held+s.Held.Total(), max(lag, s.OldestUnheldSeconds)
		rows = append(rows, slices.Concat([]string{s.Group, s.Pattern}, countCells(s.Counts),
			[]string{unlessZero(s.Held.Total()), age(s.OldestUnheldSeconds), strings.ReplaceAll(status, "_", " ")}))
	}
	rows = append(rows, slices.Concat([]string{"TOTAL", " "}, countCells(stats.Counts), []string{unlessZero(held), age(lag), ""}))
	return withoutEmpty(rows, "HELD")
}

func printLargestTenants(op *operation, stats admin.Stats) error {
	rows := [][]string{append([]string{"GROUP", "PATTERN"}, tenantHeadings...)}
	var more int64
	for _, s := range stats.Subscriptions {
		if s.Tenants == nil {
			continue
		}
		largest := s.Tenants.Tenants[:min(len(s.Tenants.Tenants), shownTenants)]
		more += s.Tenants.Total - int64(len(largest))
		for _, t := range largest {
			rows = append(rows, append([]string{s.Group, s.Pattern}, tenantCells(t)...))
		}
	}
	if len(rows) == 1 {
		return nil
	}
	fmt.Fprintln(op.out)
	if err := printTable(op.out, rows); err != nil || more == 0 {
		return err
	}
	_, err := fmt.Fprintf(op.out, "See \"outbox tenant list\" for %s.\n", counted(more, "more tenant"))
	return err
}

func printProblems(op *operation, problems []admin.Problem) error {
	var text strings.Builder
	for _, p := range problems {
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
		return printable(p.Text, "")
	}
	return subscriptionName(p.Ref) + " " + printable(p.Text, "")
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
	case p.Kind == admin.ProblemTenantPaused:
		return "tenant resume --help"
	case p.MessageID != 0:
		return "show " + decimal(p.MessageID)
	}
	return ""
}
