package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/wire"
	"github.com/watermill-outbox/outbox/internal/words"
)

func init() { commands = append(commands, newTenantCommand) }

func newTenantCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "tenant",
		Short: "List, pause, resume or limit the tenants of a subscription",
		Long: `List, pause, resume or limit the tenants of a subscription.

A subscription is named by its consumer group and, if that has several, its pattern.
To end a tenant's work, use "outbox cancel --tenant" for jobs and "outbox discard --tenant" for events.`,
		Example: `  outbox tenant list billing
  outbox tenant pause acme jobs '$job/mail/*'
  outbox tenant limits acme billing --rate 10/s`,
		// A command that cannot run would take a mistyped subcommand for a call for help.
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(
		newTenantListCommand(db),
		newTenantPauseCommand(db, "pause", "Stop workers from taking a tenant's messages; running handlers finish", "Paused", (*admin.Admin).PauseTenant),
		newTenantPauseCommand(db, "resume", "End a tenant's pause", "Resumed", (*admin.Admin).ResumeTenant),
		newTenantLimitsCommand(db),
	)
	return cmd
}

// aboutTenant starts a command whose arguments name a tenant, and then a subscription.
func aboutTenant(name, short string) *cobra.Command {
	named := func(_ *cobra.Command, args []string) error {
		if args[0] == "" {
			return usageErrorf("the tenant is empty")
		}
		return wire.CheckTenant(args[0])
	}
	return &cobra.Command{Use: name + " TENANT GROUP [PATTERN]", Short: short, Args: cobra.MatchAll(cobra.RangeArgs(2, 3), named)}
}

// tenantFlag adds --tenant.
func tenantFlag(cmd *cobra.Command, tenant *string) {
	parsedFlag(cmd, "tenant", "only this `tenant`, letter for letter", func(name string) error {
		*tenant = name
		return wire.CheckTenant(name)
	})
}

func newTenantListCommand(db *database) *cobra.Command {
	var (
		filter admin.TenantFilter
		page   admin.Page
	)
	cmd := aboutSubscription("list", "List a subscription's tenants, the largest first")
	cmd.Long = `List a subscription's tenants, those with the most unfinished messages first.

A tenant is listed while it has such messages, a pause or limits of its own.`
	tenantFlag(cmd, &filter.Name)
	cmd.Flags().BoolVar(&filter.Adjusted, "adjusted", false, "only those that are paused or have limits of their own")
	addPage(cmd, &page)
	op := operator(db, cmd, func(ctx context.Context, op *operation, args []string) error {
		list, err := op.Tenants(ctx, refOf(args), filter, page)
		if err != nil {
			return err
		}
		if op.json || len(list.Tenants) == 0 {
			return report(op, list, "No tenant matches.")
		}
		rows := [][]string{append(slices.Clone(tenantHeadings), "LIMITS")}
		for _, t := range list.Tenants {
			rows = append(rows, append(tenantCells(t), limitsLine(tenantLimitFlags, t.Limits, "own")))
		}
		return printPage(op, rows, list.Next)
	})
	cmd.Flags().DurationVar(&op.searchTimeout, "timeout", 10*time.Second, "cut off a count that takes longer")
	return cmd
}

var tenantHeadings = slices.Concat([]string{"TENANT"}, countHeadings, []string{"OLDEST", "HELD BY"})

func tenantCells(t admin.TenantStats) []string {
	if t.Paused {
		t.HeldBy = admin.HoldTenantPaused // even if it has nothing to hold
	}
	return slices.Concat([]string{words.Name(t.Name)}, countCells(t.Counts), []string{age(t.OldestReadySeconds), string(t.HeldBy)})
}

func newTenantPauseCommand(
	db *database, name, short, past string, set func(*admin.Admin, context.Context, admin.Ref, string) (admin.Tenant, error),
) *cobra.Command {
	cmd := aboutTenant(name, short)
	operator(db, cmd, func(ctx context.Context, op *operation, args []string) error {
		ref := refOf(args[1:])
		if name == "resume" {
			warnUnlessPaused(ctx, op, ref, args[0])
		}
		tenant, err := set(op.Admin, ctx, ref, args[0])
		if err != nil {
			return err
		}
		if tenant.Paused {
			warnOfUnknownTenant(ctx, op, ref, tenant.Name)
		}
		return report(op, tenant, fmt.Sprintf("%s tenant %q in %s.", past, tenant.Name, subscriptionName(ref)))
	})
	return cmd
}

// warningTime bounds a search that only serves a warning.
const warningTime = 2 * time.Second

func warnUnlessPaused(ctx context.Context, op *operation, ref admin.Ref, name string) {
	ctx, cancel := context.WithTimeout(ctx, warningTime)
	defer cancel()
	if tenant, err := findTenant(ctx, op, ref, name); err == nil && !tenant.Paused {
		op.warn(`Tenant %q was not paused. "outbox tenant list --adjusted" has those that are.`, name)
	}
}

// warnOfUnknownTenant keeps a slip of the keyboard from looking like relief. Any name can be
// paused or limited, since its messages may be still to come.
func warnOfUnknownTenant(ctx context.Context, op *operation, ref admin.Ref, tenant string) {
	ctx, cancel := context.WithTimeout(ctx, warningTime)
	defer cancel()
	list, err := op.List(ctx, admin.Filter{Group: ref.Group, Pattern: ref.Pattern, Tenant: tenant}, admin.Page{Limit: 1})
	if err == nil && len(list.Messages) == 0 {
		op.warn(`The subscription has no message of tenant %q so far. "outbox tenant list" has the names in use.`, tenant)
	}
}

func newTenantLimitsCommand(db *database) *cobra.Command {
	cmd := aboutTenant("limits", "Show a tenant's limits, or give it its own")
	cmd.Long = `Show a tenant's limits, or give it its own.

Its own take the place of the subscription's tenant-concurrency and tenant-rate, and last until
they are cleared. The limits of the subscription as a whole still bind it.`
	cmd.Example = `  outbox tenant limits acme billing
  outbox tenant limits acme billing --concurrency 10 --rate 0
  outbox tenant limits acme billing --clear all`
	edit := addLimitFlags(cmd, tenantLimitFlags)
	operator(db, cmd, func(ctx context.Context, op *operation, args []string) error {
		sub, err := findSubscription(ctx, op, refOf(args[1:]))
		if err != nil {
			return err
		}
		var tenant admin.Tenant
		if edit.asked {
			tenant, err = op.OverrideTenantLimits(ctx, sub.Ref, args[0], edit.LimitChange)
		} else {
			tenant, err = findTenant(ctx, op, sub.Ref, args[0])
		}
		if err != nil {
			return err
		}
		if edit.TenantConcurrency != nil || edit.TenantRate != nil {
			warnOfUnknownTenant(ctx, op, sub.Ref, tenant.Name)
		}
		if op.json {
			return printJSON(op.out, tenant)
		}
		return printLimits(op, tenantLimitFlags, tenant.Limits, sub.Limits, "EACH TENANT", "OWN")
	})
	return cmd
}

func findTenant(ctx context.Context, op *operation, ref admin.Ref, name string) (admin.Tenant, error) {
	list, err := op.Tenants(ctx, ref, admin.TenantFilter{Name: name}, admin.Page{})
	if err != nil || len(list.Tenants) == 0 {
		return admin.Tenant{Name: name}, err
	}
	return list.Tenants[0].Tenant, nil
}
