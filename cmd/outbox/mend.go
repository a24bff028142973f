package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/watermill-outbox/outbox/admin"
)

func init() {
	commands = append(commands, newRequeueCommand, newDiscardCommand, newCancelCommand, newRunNowCommand)
}

func newRequeueCommand(db *database) *cobra.Command {
	return mender{
		change: (*admin.Admin).Requeue, past: "Requeued", infinitive: "requeue", noun: "dead letter",
		none: "no dead letter matches", signed: true,
	}.attach(db, &cobra.Command{
		Use:   "requeue [ID...]",
		Short: "Give dead letters a fresh set of attempts",
		Long: `Give dead letters a fresh set of attempts.

One that blocks its key stays first in it. One that did not joins the end of its key.`,
		Example: `  outbox requeue 1042 1043
  outbox requeue --topic 'order.*' --error timeout --dry-run
  outbox requeue --job send-receipt
  outbox requeue --all`,
	})
}

func newDiscardCommand(db *database) *cobra.Command {
	return mender{
		change: (*admin.Admin).Discard, past: "Discarded", infinitive: "discard", noun: "message", signed: true,
		none:   "no dead or waiting message matches; one that is in flight cannot be discarded",
		states: []admin.State{admin.Dead, admin.Ready, admin.Scheduled, admin.Retrying, admin.Blocked},
	}.attach(db, &cobra.Command{
		Use:   "discard [ID...]",
		Short: "Drop dead or waiting messages from one subscription, and free their keys",
		Long: `Drop dead or waiting messages from one subscription, and free their keys.

They stay in the log for other subscriptions. Without --state, every selected message
that is not in flight is dropped, healthy ones too: try --dry-run first.`,
		Example: `  outbox discard 1042 --group billing
  outbox discard --group billing --state dead --key order-42
  outbox discard --group billing --tenant acme --dry-run`,
	})
}

func newCancelCommand(db *database) *cobra.Command {
	return mender{
		change: (*admin.Admin).Cancel, past: "Cancelled", infinitive: "cancel", noun: "job", signed: true,
		none:   "no unfinished job matches",
		states: []admin.State{admin.Ready, admin.InFlight, admin.Scheduled, admin.Retrying, admin.Blocked, admin.Dead, admin.Unsubscribed},
	}.attach(db, &cobra.Command{
		Use:   "cancel [ID...]",
		Short: "End unfinished jobs, running ones too",
		Long: `End unfinished jobs, running ones too, and free their keys and unique keys.

It needs no worker. A running job's context ends, and its transaction cannot commit.
For events, use "outbox discard".`,
		Example: `  outbox cancel 1042
  outbox cancel --job send-reminder --state scheduled --dry-run
  outbox cancel --tenant acme`,
	})
}

func newRunNowCommand(db *database) *cobra.Command {
	return mender{
		change: (*admin.Admin).RunNow, past: "Ended the wait of", infinitive: "end the wait of", noun: "message",
		none:   "no message that matches is waiting for a time",
		states: []admin.State{admin.Scheduled, admin.Retrying, admin.Blocked},
	}.attach(db, &cobra.Command{
		Use:   "run-now [ID...]",
		Short: "End the backoff or delay of retrying or scheduled messages",
		Long: `End the backoff or delay of retrying or scheduled messages.

Each still waits for the earlier messages of its key.`,
		Example: `  outbox run-now 1042
  outbox run-now --group billing --state retrying`,
	})
}

// mender is a command that changes the messages that a filter selects.
type mender struct {
	change                 func(*admin.Admin, context.Context, admin.Filter, admin.Options) (int64, error)
	states                 []admin.State
	past, infinitive, noun string
	none                   string // the error if ids or a UUID were given in vain
	signed                 bool   // the history says who did it
}

type changeCount struct {
	Changed int64 `json:"changed"`
	DryRun  bool  `json:"dry_run"`
}

func (m mender) attach(db *database, cmd *cobra.Command) *cobra.Command {
	var filter admin.Filter
	addFilter(cmd, &filter, m.states...)
	cmd.Flags().BoolVar(&filter.All, "all", false, "select everything, if there is no id or filter")
	op := changer(db, cmd, func(ctx context.Context, op *operation, _ []string) error {
		n, err := m.change(op.Admin, ctx, filter, op.options())
		if err != nil && n == 0 {
			return err
		}
		if n == 0 {
			m.warnOfNearMisses(ctx, op, filter)
		}
		if n == 0 && (len(filter.IDs) > 0 || filter.UUID != "") {
			err = &exitError{code: exitNotFound, err: errors.New(m.none)}
		}
		line := fmt.Sprintf("%s %s.", op.did(m.past, m.infinitive), counted(n, m.noun))
		return errors.Join(err, report(op, changeCount{Changed: n, DryRun: op.dryRun}, line))
	})
	if m.signed {
		op.sign(cmd)
	}
	return cmd
}

// warnOfNearMisses explains a change that found nothing where "outbox list" finds something.
func (m mender) warnOfNearMisses(ctx context.Context, op *operation, filter admin.Filter) {
	if filter.Topic+filter.UUID+filter.Error == "" {
		return
	}
	filter.AsListed = true
	if n, err := m.change(op.Admin, ctx, filter, admin.Options{DryRun: true}); err == nil && n > 0 {
		op.warn(`A change is stricter than "outbox list", which finds %s. Give ids, a job by --job, or a UUID or error in its exact case.`,
			counted(n, m.noun))
	}
}
