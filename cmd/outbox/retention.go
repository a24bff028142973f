package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/watermill-outbox/outbox/admin"
)

func init() { commands = append(commands, newRetentionCommand) }

func newRetentionCommand(db *database) *cobra.Command {
	var messages, inbox *time.Duration
	cmd := &cobra.Command{
		Use:   "retention",
		Short: "Show or set how long finished messages and inbox records are kept",
		Long: `Show or set how long finished messages and inbox records are kept.

The periods are stored in the database, and every live subscriber enforces them.`,
		Example: `  outbox retention
  outbox retention --messages 3d --inbox 14d
  outbox retention --messages off`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().Func("messages", "keep finished messages for this `period`, such as 7d; off is for ever", retentionFlag(&messages))
	cmd.Flags().Func("inbox", "keep inbox records for this `period`, such as 30d; off is for ever", retentionFlag(&inbox))
	operator(db, cmd, func(ctx context.Context, op *operation, _ []string) error {
		if messages != nil {
			if err := op.SetMessageRetention(ctx, *messages); err != nil {
				return err
			}
		}
		if inbox != nil {
			if err := op.SetInboxRetention(ctx, *inbox); err != nil {
				return err
			}
		}
		r, err := op.Retention(ctx)
		if err != nil {
			return err
		}
		if r.Inbox != admin.Forever && (r.Messages == admin.Forever || r.Inbox < r.Messages) {
			op.warn("Inbox records go before their messages do, so a replay of the older messages runs their handlers again.")
		}
		return report(op, map[string]*float64{"messages_seconds": retentionSeconds(r.Messages), "inbox_seconds": retentionSeconds(r.Inbox)},
			fmt.Sprintf("Finished messages are kept for %s, and inbox records for %s.", retentionText(r.Messages), retentionText(r.Inbox)))
	})
	return cmd
}

func retentionFlag(period **time.Duration) func(string) error {
	return func(text string) error {
		if text == "off" {
			*period = new(admin.Forever)
			return nil
		}
		d, err := parsePeriod(text)
		switch {
		case err != nil:
			return fmt.Errorf("%w, or off", err)
		case text == "0":
			// Elsewhere 0 often means no limit. Here it would delete everything that is finished.
			return fmt.Errorf("write off to keep for ever, or %v to keep nothing", d)
		}
		*period = &d
		return nil
	}
}

func retentionSeconds(period time.Duration) *float64 {
	if period == admin.Forever {
		return nil
	}
	return new(period.Seconds())
}

func retentionText(period time.Duration) string {
	if period == admin.Forever {
		return "ever"
	}
	return formatPeriod(period)
}
