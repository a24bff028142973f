package orms_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/examples/orms/withent/ent"
)

func TestEntsHooksRunInAHandler(t *testing.T) {
	r := newRig(t)
	var calls []string
	r.useEnt().Use(func(next ent.Mutator) ent.Mutator {
		return ent.MutateFunc(func(ctx context.Context, m ent.Mutation) (ent.Value, error) {
			calls = append(calls, m.Op().String())
			return next.Mutate(ctx, m)
		})
	})
	r.failThenSucceed(func(ctx context.Context) error {
		tx := must(outbox.ORMTx[*ent.Tx](ctx))
		tx.OnCommit(func(next ent.Committer) ent.Committer {
			calls = append(calls, "commit")
			return next
		})
		tx.OnRollback(func(next ent.Rollbacker) ent.Rollbacker {
			calls = append(calls, "rollback")
			return next
		})
		// An update of one row asks its driver for a transaction of its own.
		return tx.Client().Order.Create().SetItem("created").SaveX(ctx).Update().SetItem("updated").Exec(ctx)
	})
	assert.Equal(t, []string{"OpCreate", "OpUpdateOne", "rollback", "OpCreate", "OpUpdateOne", "commit"}, calls)
	assert.Equal(t, []string{"updated"}, r.orders())
}
