package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/words"
)

const errorWidth = 60

func init() { commands = append(commands, newListCommand) }

func newListCommand(db *database) *cobra.Command {
	var (
		filter  admin.Filter
		page    admin.Page
		blocked bool
	)
	cmd := &cobra.Command{
		Use:   "list [ID...]",
		Short: "List messages, newest first, or blocked keys",
		Example: `  outbox list --state dead --group billing
  outbox list --outcome discarded
  outbox list --key order-42
  outbox list --tenant acme --state ready
  outbox list --blocked-keys`,
	}
	addFilter(cmd, &filter, admin.States()...)
	cmd.Flags().BoolVar(&blocked, "blocked-keys", false, "list the keys that are blocked, each with the message in its way")
	addPage(cmd, &page)
	op := operator(db, cmd, func(ctx context.Context, op *operation, _ []string) error {
		if blocked {
			return listBlockedKeys(ctx, op, filter, page)
		}
		return listMessages(ctx, op, filter, page)
	})
	cmd.Flags().DurationVar(&op.searchTimeout, "timeout", 10*time.Second, "cut off a search that takes longer")
	return cmd
}

func addPage(cmd *cobra.Command, page *admin.Page) {
	cmd.Flags().IntVar(&page.Limit, "limit", 50, "the most to list, up to 1000")
	cmd.Flags().Int64Var(&page.Cursor, "cursor", 0, "continue from where an earlier list ended")
}

func listMessages(ctx context.Context, op *operation, filter admin.Filter, page admin.Page) error {
	list, err := op.List(ctx, filter, page)
	if err != nil {
		return err
	}
	if op.json || len(list.Messages) == 0 {
		return report(op, list, "No message matches.")
	}
	rows := [][]string{{"ID", "PUBLISHED", "TOPIC", "KEY", "UUID", "TENANT", "PRIORITY", "GROUP", "STATE", "HELD BY", "OUTCOME", "ATTEMPTS", "LAST ERROR"}}
	for _, m := range list.Messages {
		start := []string{decimal(m.ID), timestamp(m.PublishedAt), m.Topic, shorten(m.Key, 64), m.UUID, shorten(words.Name(m.Tenant), 64), unlessZero(m.Priority)}
		if len(m.Deliveries) == 0 {
			rows = append(rows, append(start, "", string(admin.Unsubscribed)))
		}
		for _, d := range m.Deliveries {
			if isSelected(filter, d) {
				rows = append(rows, slices.Concat(start, []string{
					d.Group, string(d.State), string(d.HeldBy), string(d.Outcome), attempts(d), shorten(d.LastError, errorWidth),
				}))
			}
		}
	}
	return printPage(op, withoutEmpty(rows, "TENANT", "PRIORITY", "HELD BY"), list.Next)
}

// isSelected keeps the subscriptions that were not asked about out of the table.
func isSelected(f admin.Filter, d admin.Delivery) bool {
	fold := func(text string) string { return strings.ToLower(strings.ToUpper(text)) }
	return (f.State == "" || f.State == d.State) && (f.Outcome == "" || f.Outcome == d.Outcome) &&
		(f.Group == "" || f.Group == d.Group) && (f.Pattern == "" || f.Pattern == d.Pattern) &&
		strings.Contains(fold(d.LastError), fold(f.Error))
}

// attempts is "" for a finished delivery, which keeps no count.
func attempts(d admin.Delivery) string {
	if d.State == admin.Done {
		return ""
	}
	return decimal(d.Attempts)
}

func listBlockedKeys(ctx context.Context, op *operation, filter admin.Filter, page admin.Page) error {
	list, err := op.BlockedKeys(ctx, filter, page)
	if err != nil {
		return err
	}
	if op.json || len(list.Keys) == 0 {
		return report(op, list, "No key is blocked.")
	}
	rows := [][]string{{"GROUP", "PATTERN", "KEY", "WAITING", "BLOCKED BY", "STATE", "ATTEMPTS", "DUE", "LAST ERROR"}}
	for _, k := range list.Keys {
		row := []string{k.Group, k.Pattern, shorten(k.Key, 64), decimal(k.Waiting), decimal(k.Blocker.ID)}
		for _, d := range k.Blocker.Deliveries {
			row = append(row, string(d.State), decimal(d.Attempts), timestamp(d.DueAt), shorten(d.LastError, errorWidth))
		}
		rows = append(rows, row)
	}
	return printPage(op, rows, list.Next)
}

func printPage(op *operation, rows [][]string, next int64) error {
	if err := printTable(op.out, rows); err != nil || next == 0 {
		return err
	}
	_, err := fmt.Fprintf(op.warnings, "There are more: add --cursor %d.\n", next)
	return err
}
