package orms_test

import (
	"context"
	"errors"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/uptrace/bun"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/examples/orms/withbun"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/outboxtest"
)

// A nested RunInTx ignores the context that it is given, and passes on that of the transaction.
func TestBunsTransactionIsAnIDBThatNests(t *testing.T) {
	r := newRig(t)
	r.useBun("pgx")
	r.failThenSucceed(func(ctx context.Context) error {
		db := must(outbox.ORMTx[bun.IDB](ctx))
		for item, outcome := range map[string]error{"undone": errBoom, "kept": nil} {
			assert.ErrorIs(t, db.RunInTx(ctx, nil, func(ctx context.Context, _ bun.Tx) error {
				msg := message.NewMessageWithContext(ctx, item, []byte(item))
				return errors.Join(withbun.SaveOrder(ctx, item), r.pub.Publish("order.placed", msg), outcome)
			}), outcome)
		}
		return withbun.PlaceOrder(ctx, db, r.pub, "placed")
	})
	assert.Equal(t, []string{"kept", "placed"}, r.orders())
	assert.Equal(t, []string{"kept", "placed"}, r.events())
}

func TestOneORMServesHandlersJobsAndTests(t *testing.T) {
	r := newRig(t)
	db, pool, ctx := r.useBun("pgx"), r.Pool, t.Context()
	orm, saveOrder := withbun.ORM(db), jobs.Define("save-order", withbun.SaveOrder, jobs.Config{})

	dedup, err := inboxmw.NewSQL(db.DB, inboxmw.Config{Consumer: "orders", ORM: orm})
	require.NoError(t, err)
	_, err = dedup(func(msg *message.Message) ([]*message.Message, error) {
		_, err := saveOrder.Enqueue(msg.Context(), r.pub, "worker", jobs.Options{})
		return nil, errors.Join(err, saveOrder.Call(msg.Context(), "handler"))
	})(message.NewMessage("a", nil))
	require.NoError(t, err)

	worker, err := jobs.NewWorker(pool, []jobs.Definition{saveOrder}, jobs.WorkerConfig{SQL: db.DB, ORM: orm}, nil)
	require.NoError(t, err)
	require.NoError(t, worker.Burst(ctx))

	box := outboxtest.New(t, pool).WithSQL(db.DB, orm)
	must(saveOrder.Enqueue(ctx, box.Publisher, "test", jobs.Options{}))
	box.RunJobs(saveOrder)

	err = db.RunInTx(ctx, nil, func(ctx context.Context, tx bun.Tx) error {
		return saveOrder.Call(outbox.WithORMTx(ctx, tx, tx.Tx), "tea")
	})
	require.NoError(t, err)
	assert.Equal(t, []string{"handler", "worker", "test", "tea"}, r.orders())
}
