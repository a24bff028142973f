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
the oldest ready message.`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().BoolVar(&check, "check", false, "exit with 7 if there is a dead letter or a subscription that nobody consumes")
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
		unattended := slices.ContainsFunc(stats.Subscriptions, func(s admin.SubscriptionStats) bool { return s.Unattended })
		if err == nil && check && (stats.Dead > 0 || unattended) {
			return &exitError{code: exitAttention, err: errors.New("there is a dead letter or a subscription that nobody consumes")}
		}
		return err
	})
	return cmd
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
	var notes []string
	for _, s := range stats.Subscriptions {
		status := ""
		switch {
		case s.Paused:
			status = "paused"
		case s.Unattended:
			status = "no consumer"
		}
		rows = append(rows, row(s.Group, s.Pattern, s.Counts, status))
		if status != "" && s.Kept > 0 {
			notes = append(notes, fmt.Sprintf("Nobody is consuming %s, which keeps %s from cleanup, the oldest from %s.",
				subscriptionName(s.Ref), counted(s.Kept, "message"), timestamp(s.KeptSince)))
		}
	}
	if err := printTable(op.out, append(rows, row("TOTAL", " ", stats.Counts, ""))); err != nil {
		return err
	}
	note := func(n int64, noun, format string) {
		if n > 0 {
			notes = append(notes, fmt.Sprintf(format, counted(n, noun)))
		}
	}
	note(stats.Dead, "dead letter", `%s: see "outbox list --state dead".`)
	note(stats.Blocked, "blocked message", `%s: see "outbox list --blocked-keys".`)
	note(stats.Unsubscribed, "message", `%s kept with no subscription: see "outbox list --state unsubscribed".`)
	if len(notes) == 0 {
		return nil
	}
	_, err := fmt.Fprintf(op.out, "\n%s\n", strings.Join(notes, "\n"))
	return err
}
