package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/watermill-outbox/outbox/admin"
)

func init() { commands = append(commands, newCleanupCommand) }

func newCleanupCommand(db *database) *cobra.Command {
	var cleanup admin.Cleanup
	cmd := &cobra.Command{
		Use:   "cleanup",
		Short: "Delete old messages that every subscription has finished",
		Long: `Delete old messages that every subscription has finished.

Live subscribers do this by themselves: see "outbox retention". It works in batches, is
safe beside live traffic, and never deletes a message that is waiting or running.`,
		Example: `  outbox cleanup --older-than 24h --dry-run
  outbox cleanup --older-than 30d --dead --unsubscribed`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().Func("older-than", "a `period` such as 24h or 7d (default the stored retention)", func(text string) error {
		age, err := parsePeriod(text)
		cleanup.OlderThan = &age
		return err
	})
	cmd.Flags().BoolVar(&cleanup.Dead, "dead", false, "also discard dead letters that died that long ago, which frees their keys")
	cmd.Flags().BoolVar(&cleanup.Unsubscribed, "unsubscribed", false, "also delete messages that no subscription matches")
	cmd.Flags().BoolVar(&cleanup.Inbox, "inbox", false, "also delete inbox records; a duplicate that comes later runs again")
	changer(db, cmd, func(ctx context.Context, op *operation, _ []string) error {
		cleaned, err := op.Cleanup(ctx, cleanup, op.options())
		if err != nil && cleaned == (admin.Cleaned{}) {
			return err
		}
		line := fmt.Sprintf("%s %s, %s and %s.", op.did("Deleted", "delete"),
			counted(cleaned.Messages, "message"), counted(cleaned.DeadLetters, "dead letter"), counted(cleaned.InboxRecords, "inbox record"))
		return errors.Join(err, report(op, struct {
			admin.Cleaned
			DryRun bool `json:"dry_run"`
		}{cleaned, op.dryRun}, line))
	}).sign(cmd)
	return cmd
}
