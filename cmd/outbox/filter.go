package main

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// addFilter gives cmd the flags that select messages, and takes its arguments as their ids.
func addFilter(cmd *cobra.Command, f *admin.Filter, states ...admin.State) {
	text := func(name, usage string, set func(string)) { textFlag(cmd, name, usage, set) }
	text("topic", "only this `topic`, in which * stands for any characters", func(v string) { f.Topic = v })
	text("job", "only jobs of this `name`, in any queue", func(v string) { f.Topic = wire.JobPrefix + "*/" + v })
	text("group", "only in this consumer `group`", func(v string) { f.Group = v })
	text("pattern", "only in subscriptions to this `pattern`, letter for letter", func(v string) { f.Pattern = v })
	text("key", "only this ordering `key`", func(v string) { f.Key = v })
	tenantFlag(cmd, &f.Tenant)
	text("uuid", "only this `UUID`", func(v string) { f.UUID = v })
	text("error", "only if the last error contains this `text`, in any case", func(v string) { f.Error = v })
	cmd.MarkFlagsMutuallyExclusive("topic", "job")

	if len(states) > 0 {
		choiceFlag(cmd, "state", &f.State, states)
	}
	if slices.Contains(states, admin.Done) {
		choiceFlag(cmd, "outcome", &f.Outcome, admin.Outcomes())
	}
	cmd.Args = func(_ *cobra.Command, args []string) error {
		for _, arg := range args {
			id, err := strconv.ParseInt(arg, 10, 64)
			if err != nil || id < 1 {
				return usageErrorf("%q is not a message id, which is a number; for a UUID, use --uuid", arg)
			}
			f.IDs = append(f.IDs, id)
		}
		return nil
	}
}

// choiceFlag adds a filter with a few values, which the help and the shell's completion offer.
func choiceFlag[T ~string](cmd *cobra.Command, name string, value *T, choices []T) {
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = string(choice)
	}
	textFlag(cmd, name, "only this `"+name+"`: "+strings.Join(names, ", "), func(v string) { *value = T(v) })
	// This fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp))
}

// textFlag adds a flag that refuses an empty value and a second one. A script's unset
// variable would otherwise widen the selection.
func textFlag(cmd *cobra.Command, name, usage string, set func(string)) {
	parsedFlag(cmd, name, usage, func(value string) error {
		set(value)
		return nil
	})
}

// parsedFlag is textFlag for a value that may be wrong.
func parsedFlag(cmd *cobra.Command, name, usage string, set func(string) error) {
	cmd.Flags().Func(name, usage, func(value string) error {
		if value == "" {
			return errors.New("it is empty")
		}
		if cmd.Flags().Changed(name) {
			return errors.New("it can be given only once")
		}
		return set(value)
	})
}
