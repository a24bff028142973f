package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/limitfield"
)

// limitFlag is the flag that overrides one limit.
type limitFlag struct {
	field       limitfield.Field
	name, usage string
}

var (
	subscriptionLimitFlags = []limitFlag{
		{limitfield.Concurrency, "concurrency", "the most `runs` at once, across all workers"},
		{limitfield.Rate, "rate", "how often runs may start, as a `rate` such as 100/s, 60/m or 5/10s"},
		{limitfield.TenantConcurrency, "tenant-concurrency", "the most `runs` at once for each tenant"},
		{limitfield.TenantRate, "tenant-rate", "the `rate` for each tenant"},
	}
	tenantLimitFlags = []limitFlag{
		{limitfield.TenantConcurrency, "concurrency", "the most `runs` of this tenant at once, across all workers"},
		{limitfield.TenantRate, "rate", "how often its runs may start, as a `rate` such as 100/s, 60/m or 5/10s"},
	}
)

// limitEdit is what a command line asks of some limits.
type limitEdit struct {
	admin.LimitChange
	// asked is false if they are only to be shown.
	asked bool
}

// addLimitFlags gives cmd a flag for each limit, and --clear.
func addLimitFlags(cmd *cobra.Command, flags []limitFlag) *limitEdit {
	const all = "all"
	var (
		edit           limitEdit
		names, cleared []string
	)
	for _, flag := range flags {
		names = append(names, flag.name)
		parsedFlag(cmd, flag.name, flag.usage+"; 0 is no limit", func(text string) error {
			edit.asked = true
			return flag.field.Set(&edit.LimitChange, text)
		})
	}
	names = append(names, all)
	cmd.Flags().Func("clear", "remove the override of these `limits`, with commas between them: "+strings.Join(names, ", "), func(text string) error {
		for name := range strings.SplitSeq(strings.ReplaceAll(text, "_", "-"), ",") {
			if !slices.Contains(names, name) {
				return fmt.Errorf("%.40q is not one of %s", name, strings.Join(names, ", "))
			}
			cleared, edit.asked = append(cleared, name), true
		}
		return nil
	})
	// This fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc("clear", cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp))
	cmd.PreRunE = func(*cobra.Command, []string) error {
		for _, flag := range flags {
			set, named := cmd.Flags().Changed(flag.name), slices.Contains(cleared, flag.name)
			if set && named {
				return usageErrorf("%s is both set and cleared", flag.name)
			}
			if named || (!set && slices.Contains(cleared, all)) {
				flag.field.Clear(&edit.LimitChange)
			}
		}
		return nil
	}
	return &edit
}

func newSubscriptionLimitsCommand(db *database) *cobra.Command {
	cmd := aboutSubscription("limits", "Show its limits on concurrency and rate, or override them")
	cmd.Long = `Show a subscription's limits on concurrency and rate, or override them.

Its workers declare limits when they start. An override goes before those, binds all workers
at once, and lasts through restarts and deploys until it is cleared. For one tenant, see
"outbox tenant limits".`
	cmd.Example = `  outbox subscription limits billing
  outbox subscription limits billing --concurrency 5 --tenant-rate 60/m
  outbox subscription limits jobs '$job/mail/*' --rate 0
  outbox subscription limits billing --clear all`
	edit := addLimitFlags(cmd, subscriptionLimitFlags)
	operator(db, cmd, func(ctx context.Context, op *operation, args []string) (err error) {
		var sub admin.Subscription
		if edit.asked {
			sub, err = op.OverrideLimits(ctx, refOf(args), edit.LimitChange)
		} else {
			sub, err = findSubscription(ctx, op, refOf(args))
		}
		switch {
		case err != nil:
			return err
		case op.json:
			return printJSON(op.out, sub)
		}
		return printLimits(op, subscriptionLimitFlags, sub.Limits, sub.Declared, "DECLARED", "OVERRIDE")
	})
	return cmd
}

// printLimits shows the limits in force, the layer below an operator's, and the operator's.
func printLimits(op *operation, flags []limitFlag, inForce, below admin.Limits, belowHeading, overrideHeading string) error {
	rows := [][]string{{"LIMIT", "IN FORCE", belowHeading, overrideHeading}}
	for _, flag := range flags {
		limit, override := flag.field.In(inForce), ""
		if limit.Overridden {
			override = limitfield.Text(limit)
		}
		rows = append(rows, []string{flag.name, limitfield.Text(limit), limitfield.Text(flag.field.In(below)), override})
	}
	return printTable(op.out, rows)
}

// limitsLine has the limits that are set or lifted, on one line.
func limitsLine(flags []limitFlag, limits admin.Limits, overridden string) string {
	var parts []string
	for _, flag := range flags {
		switch limit := flag.field.In(limits); {
		case limit.Overridden:
			parts = append(parts, fmt.Sprintf("%s %s (%s)", flag.name, limitfield.Text(limit), overridden))
		case limit.Count > 0:
			parts = append(parts, flag.name+" "+limitfield.Text(limit))
		}
	}
	return strings.Join(parts, ", ")
}
