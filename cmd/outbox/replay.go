package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/watermill-outbox/outbox/admin"
)

func newReplayCommand(db *database) *cobra.Command {
	var replay admin.Replay
	cmd := aboutSubscription("replay", "Deliver the retained messages from a point in time again")
	cmd.Long = `Deliver the retained messages from a point in time again, in key order.

It pauses the subscription until the running handlers have finished. A handler behind an
inbox skips what it has seen, unless --clear-inbox names its consumer.`
	cmd.Example = `  outbox subscription replay billing --from 2h --dry-run
  outbox subscription replay billing --from 2026-03-01T09:00:00Z --clear-inbox billing`
	cmd.Flags().Func("from", "a `time` such as 2026-03-01T09:00:00Z, or a period before now such as 2h or 3d", func(text string) (err error) {
		replay.From, err = parseMoment(text)
		return err
	})
	cmd.MarkFlagsOneRequired("from")
	textFlag(cmd, "clear-inbox", "delete this `consumer`'s inbox records from that time on", func(v string) { replay.ClearInbox = v })
	reshaper(db, cmd, func(ctx context.Context, op *operation, args []string) error {
		replayed, err := op.Replay(ctx, refOf(args), replay, op.options())
		if err != nil {
			return err
		}
		line := fmt.Sprintf("%s %s from %s.", op.did("Replaying", "replay"), counted(replayed.Messages, "message"), timestamp(replay.From))
		if replay.ClearInbox != "" {
			line += fmt.Sprintf(" %s %s.", op.did("Deleted", "delete"), counted(replayed.InboxRecords, "inbox record"))
		} else if len(replayed.InboxConsumers) > 0 {
			op.warn("A handler behind an inbox skips the messages that it has seen. To run those too, add --clear-inbox with its consumer, one of %q.",
				replayed.InboxConsumers)
		}
		return report(op, struct {
			admin.Replayed
			DryRun bool `json:"dry_run"`
		}{replayed, op.dryRun}, line)
	})
	return cmd
}

// parseMoment takes no time without a zone, since the operator's may not be the server's.
func parseMoment(text string) (time.Time, error) {
	if ago, err := parsePeriod(text); err == nil {
		return time.Now().Add(-ago), nil
	}
	if t, err := time.Parse(time.RFC3339, text); err == nil {
		return t, nil
	}
	return time.Time{}, errors.New("expected a time with its zone, such as 2026-03-01T09:00:00Z, or a period such as 2h or 3d")
}
