package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/watermill-outbox/outbox/admin"
)

func init() { commands = append(commands, newSubscriptionCommand) }

func newSubscriptionCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "subscription",
		Short: "List, pause, resume, limit, change, replay or delete subscriptions",
		Long: `List, pause, resume, limit, change, replay or delete subscriptions.

A subscription is named by its consumer group and, if that has several, its pattern.`,
		// A command that cannot run would take a mistyped subcommand for a call for help.
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(
		newSubscriptionListCommand(db),
		newPauseCommand(db, "pause", "Stop workers from taking messages; running handlers finish", "Paused", (*admin.Admin).Pause),
		newPauseCommand(db, "resume", "End a pause", "Resumed", (*admin.Admin).Resume),
		newSubscriptionLimitsCommand(db), newSubscriptionChangeCommand(db), newReplayCommand(db), newSubscriptionDeleteCommand(db),
	)
	return cmd
}

// aboutSubscription starts a command whose arguments name one.
func aboutSubscription(name, short string) *cobra.Command {
	return &cobra.Command{Use: name + " GROUP [PATTERN]", Short: short, Args: cobra.RangeArgs(1, 2)}
}

func refOf(args []string) admin.Ref {
	return admin.Ref{Group: args[0], Pattern: strings.Join(args[1:], "")}
}

func subscriptionName(ref admin.Ref) string {
	if ref.Pattern == "" {
		return fmt.Sprintf("the subscription of %q", ref.Group)
	}
	return fmt.Sprintf("the subscription of %q to %q", ref.Group, ref.Pattern)
}

func findSubscription(ctx context.Context, op *operation, ref admin.Ref) (admin.Subscription, error) {
	subs, err := op.Subscriptions(ctx)
	subs = slices.DeleteFunc(subs, func(s admin.Subscription) bool {
		return s.Group != ref.Group || (ref.Pattern != "" && s.Pattern != ref.Pattern)
	})
	switch {
	case err != nil:
		return admin.Subscription{}, err
	case len(subs) == 0:
		return admin.Subscription{}, &exitError{code: exitNotFound, err: fmt.Errorf("%s does not exist", subscriptionName(ref))}
	case len(subs) > 1:
		return admin.Subscription{}, usageErrorf("group %q has %d subscriptions: name one by its pattern, such as %q", ref.Group, len(subs), subs[0].Pattern)
	}
	return subs[0], nil
}

// reshaper is changer for a command that waits for running handlers, up to --timeout.
func reshaper(db *database, cmd *cobra.Command, run func(ctx context.Context, op *operation, args []string) error) {
	timeout := cmd.Flags().Duration("timeout", 5*time.Minute, "give up after this long, most of which is a wait for running handlers")
	changer(db, cmd, func(ctx context.Context, op *operation, args []string) error {
		ctx, cancel := context.WithTimeout(ctx, *timeout)
		defer cancel()
		err := run(ctx, op, args)
		if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return &exitError{code: exitCutOff, err: fmt.Errorf("--timeout %v ran out: %w", *timeout, err)}
		}
		return err
	})
}

func newSubscriptionListCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the subscriptions and their modes", Args: cobra.NoArgs}
	operator(db, cmd, func(ctx context.Context, op *operation, _ []string) error {
		subs, err := op.Subscriptions(ctx)
		if err != nil {
			return err
		}
		if op.json || len(subs) == 0 {
			return report(op, map[string][]admin.Subscription{"subscriptions": subs}, "There is no subscription.")
		}
		rows := [][]string{{"GROUP", "PATTERN", "SERIAL", "SKIP DEAD", "PAUSED", "CREATED", "LIMITS"}}
		for _, s := range subs {
			rows = append(rows, []string{
				s.Group, s.Pattern, strconv.FormatBool(s.Serial), strconv.FormatBool(s.SkipDead), strconv.FormatBool(s.Paused), timestamp(s.CreatedAt),
				limitsLine(subscriptionLimitFlags, s.Limits, "override"),
			})
		}
		return printTable(op.out, withoutEmpty(rows, "LIMITS"))
	})
	return cmd
}

func newPauseCommand(
	db *database, name, short, past string, set func(*admin.Admin, context.Context, admin.Ref) (admin.Subscription, error),
) *cobra.Command {
	cmd := aboutSubscription(name, short)
	operator(db, cmd, func(ctx context.Context, op *operation, args []string) error {
		sub, err := set(op.Admin, ctx, refOf(args))
		if err != nil {
			return err
		}
		return report(op, sub, past+" "+subscriptionName(sub.Ref)+".")
	})
	return cmd
}

func newSubscriptionChangeCommand(db *database) *cobra.Command {
	var change admin.Change
	cmd := aboutSubscription("change", "Change the group name, pattern or mode, and keep the cursor")
	cmd.Example = `  outbox subscription change billing --new-group invoicing
  outbox subscription change billing 'order.*' --serial=false --skip-dead`
	textFlag(cmd, "new-group", "the new `name` of the consumer group", func(v string) { change.Group = v })
	textFlag(cmd, "new-pattern", "the new topic or `pattern`, from the cursor on", func(v string) { change.Pattern = v })
	serial := cmd.Flags().Bool("serial", false, "run everything in one order; --serial=false orders by key")
	skipDead := cmd.Flags().Bool("skip-dead", false, "let a key go on past a dead letter; --skip-dead=false blocks it")
	reshaper(db, cmd, func(ctx context.Context, op *operation, args []string) error {
		if cmd.Flags().Changed("serial") {
			change.Serial = serial
		}
		if cmd.Flags().Changed("skip-dead") {
			change.SkipDead = skipDead
		}
		sub, err := op.ChangeSubscription(ctx, refOf(args), change, op.options())
		if err != nil {
			return err
		}
		if change.Group+change.Pattern != "" {
			op.warn("A subscriber that starts with the old group or pattern creates a new subscription, at the oldest message.")
		}
		if change.Serial != nil || change.SkipDead != nil {
			op.warn("A subscriber is refused unless its Config has the same Serial and SkipDead.")
		}
		return report(op, struct {
			admin.Subscription
			DryRun bool `json:"dry_run"`
		}{sub, op.dryRun}, fmt.Sprintf("%s it %s, with Serial=%t and SkipDead=%t.", op.did("Made", "make"), subscriptionName(sub.Ref), sub.Serial, sub.SkipDead))
	})
	return cmd
}

func newSubscriptionDeleteCommand(db *database) *cobra.Command {
	cmd := aboutSubscription("delete", "Delete a subscription, and give up its unfinished messages")
	cmd.Long = `Delete a subscription, and give up its unfinished messages.

Stop its subscribers first: one that starts again creates it anew, at the oldest message.`
	reshaper(db, cmd, func(ctx context.Context, op *operation, args []string) error {
		n, err := op.DeleteSubscription(ctx, refOf(args), op.options())
		if err != nil {
			return err
		}
		op.warn(`Messages that no other subscription matches are kept until "outbox cleanup --unsubscribed".`)
		return report(op, struct {
			Unfinished int64 `json:"unfinished"`
			DryRun     bool  `json:"dry_run"`
		}{n, op.dryRun}, fmt.Sprintf("%s %s, with %s.", op.did("Deleted", "delete"), subscriptionName(refOf(args)), counted(n, "unfinished message")))
	})
	return cmd
}
