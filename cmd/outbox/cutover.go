package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
)

func init() { commands = append(commands, newCutoverCommand) }

func newCutoverCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cutover",
		Short: "Complete a move to another database by logical replication",
		Long: `Complete a move to another database by logical replication.

Replication carries neither sequences nor transaction ids. Run this on the new database
once it has caught up, before anything publishes there. Running it again is harmless.`,
		Args: cobra.NoArgs,
	}
	operator(db, cmd, func(ctx context.Context, op *operation, _ []string) error {
		id, err := op.Cutover(ctx)
		if err != nil {
			return err
		}
		return report(op, map[string]int64{"last_id": id}, fmt.Sprintf("Cut over. New messages get ids above %d.", id))
	})
	return cmd
}
