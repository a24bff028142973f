package inboxmw

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/store"
)

// The statements that end a transaction outlive the message's context, since one that is
// cut short has an unknown outcome, and costs the connection.
const (
	commitTimeout  = time.Minute
	cleanupTimeout = 5 * time.Second
)

var (
	errReturned = errors.New("inboxmw: the handler has returned, and its transaction has ended")
	// What the handler committed by itself would repeat with each retry.
	errEndedByHandler = outbox.Permanent(errors.New(
		"inboxmw: the handler committed or rolled back its transaction: leave that to the middleware, and return an error to roll back"))
)

// run is one pass of one message through the middleware, and the [handling.TxSource] of its
// transaction.
type run struct {
	sync.Mutex // held by a publisher while it uses the transaction

	middleware *middleware
	handler    *handler
	msg        *message.Message
	batch      *handling.Batch // that msg carries, or nil
	ctx        context.Context // the message's, as the middleware found it
	uses       atomic.Int64
	order      orderCheck

	state sync.Mutex
	ended bool
	tx    transaction
	// fenced is the delivery whose ack commits with tx, or nil.
	fenced *handling.Delivery
	// unavailable is why the database could give no transaction, or nil.
	unavailable error
}

// Tx returns the transaction, and begins it if need be.
func (r *run) Tx(ctx context.Context) (handling.Tx, error) {
	if err := r.order.inspect(); err != nil {
		return handling.Tx{}, err
	}
	r.uses.Add(1)
	r.state.Lock()
	defer r.state.Unlock()
	if r.ended {
		return handling.Tx{}, errReturned
	}
	if r.tx == nil {
		if _, err := r.begin(ctx, r.middleware.store, nil); err != nil {
			return handling.Tx{}, err
		}
	}
	return r.tx.handle(), nil
}

// claim writes an inbox record in the transaction, and reports whether it is the first.
func (r *run) claim(ctx context.Context, st *store.Store, record *store.Record) (bool, error) {
	r.state.Lock()
	defer r.state.Unlock()
	if r.tx == nil {
		return r.begin(ctx, st, record)
	}
	return insert(ctx, st, r.tx.handle().Conn(), record)
}

func (r *run) begin(ctx context.Context, st *store.Store, record *store.Record) (first bool, err error) {
	db := r.middleware.database
	defer func() { r.noteBegin(ctx, err) }()
	// This may need a connection, so it comes before the run holds one.
	if r.fenced, err = r.findDelivery(ctx, record != nil); err != nil {
		return false, err
	}
	if err := db.gate.enter(ctx); err != nil {
		return false, fmt.Errorf("inboxmw: wait for a connection: %w", err)
	}
	ctx = handling.WithTx(ctx, r) // an ORM passes its values on
	err = store.Writing(ctx, db.home.Conn, func() (err error) {
		r.tx, first, err = db.begin(ctx, r.ctx, st, store.Opening{IdleTimeout: r.idleTimeout(ctx), Record: record})
		return err
	})
	if err != nil {
		db.gate.leave()
		return false, fmt.Errorf("inboxmw: begin the handler's transaction: %w", err)
	}
	if r.batch != nil {
		r.batch.SetUncommitted(true)
	}
	return first, nil
}

func (r *run) idleTimeout(ctx context.Context) time.Duration {
	if configured := r.middleware.config.IdleTimeout; configured != 0 {
		return configured
	}
	idle := defaultIdleTimeout
	for _, ctx := range []context.Context{r.ctx, ctx} {
		if deadline, ok := ctx.Deadline(); ok {
			idle = max(idle, time.Until(deadline))
		}
	}
	return idle
}

// close refuses further use, waits for a publish in progress, and returns the
// transaction if it is open. The caller must release that.
func (r *run) close() transaction {
	r.Lock()
	defer r.Unlock()
	r.state.Lock()
	defer r.state.Unlock()
	tx := r.tx
	r.ended, r.tx = true, nil
	return tx
}

func (r *run) release(tx transaction) {
	tx.release(context.WithoutCancel(r.ctx))
	r.middleware.database.gate.leave()
}

// end rolls back whatever has not committed.
func (r *run) end() {
	if tx := r.close(); tx != nil {
		r.release(tx)
	}
}

// commit ends the run of a handler that succeeded, and left this many returned messages
// to the Router.
func (r *run) commit(unpublished int) error {
	tx := r.close()
	switch {
	case tx == nil:
		return nil
	case unpublished > 0:
		r.release(tx)
		return errors.New("inboxmw: the handler returned messages, which the Router would publish after the commit and could lose: " +
			"set Config.Publisher, or publish them in the handler with the message's context")
	case r.ctx.Err() != nil:
		r.release(tx)
		return fmt.Errorf("inboxmw: the handler's transaction was rolled back: %w", context.Cause(r.ctx))
	}

	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.ctx), commitTimeout)
	defer cancel()
	err := tx.commit(ctx, r.fenced)
	r.release(tx)
	if err == nil || r.alreadyCommitted() {
		if r.batch != nil {
			r.batch.SetUncommitted(false)
		}
		if r.fenced != nil {
			r.fenced.CommittedBy.Store(r.handler.id)
		}
		return nil
	}
	switch {
	case store.IsLeaseLost(err):
		err = outbox.ErrLeaseLost
	case store.IsJobCancelled(err) && r.fenced != nil:
		r.fenced.Cancel()
		err = handling.ErrCancelled
	case r.ctx.Err() != nil:
		err = context.Cause(r.ctx)
	case errors.Is(err, errEndedByHandler):
		return err
	case isBroken(err):
		err = fmt.Errorf("%w: if the handler paused for long, %s", err, idleRemedy)
	}
	return fmt.Errorf("inboxmw: commit the handler's transaction: %w", explain(err))
}

const idleRemedy = "raise IdleTimeout, or do slow work before the transaction begins"

// explain adds the way out to an error that the idle timeout caused.
func explain(err error) error {
	if store.IsIdleTimeout(err) {
		return fmt.Errorf("%w: %s", err, idleRemedy)
	}
	return err
}

// isBroken reports a connection that ended without a reason, as it does when the server's
// last message is lost or lib/pq drops it.
func isBroken(err error) bool {
	_, network := errors.AsType[*net.OpError](err)
	return network || errors.Is(err, driver.ErrBadConn) || errors.Is(err, io.ErrUnexpectedEOF)
}
