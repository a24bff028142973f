package publishing

import (
	"context"

	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/store"
)

// Cancel asks for a job to end, in the transaction in which a publish with ctx would be.
func (p *Publisher) Cancel(ctx context.Context, job store.JobRef) (found bool, err error) {
	err = p.append(ctx, p.transaction(ctx), job.Topic, func(ctx context.Context, conn store.Conn, options store.AppendOptions) (err error) {
		found, err = p.store.CancelJob(ctx, conn, job, options)
		return err
	})
	return found, err
}

// Status reads a job's status likewise. It needs no transaction, whatever the config.
func (p *Publisher) Status(ctx context.Context, job store.JobRef) (status string, err error) {
	read := func(ctx context.Context, conn store.Conn, options store.AppendOptions) (err error) {
		status, err = p.store.JobStatus(ctx, conn, job, options)
		return err
	}
	if source := p.transaction(ctx); source != nil {
		err = p.appendInTx(ctx, source, read, store.AppendOptions{})
	} else {
		err = read(ctx, p.home.Conn, store.AppendOptions{})
	}
	return status, err
}

func (p *Publisher) transaction(ctx context.Context) handling.TxSource {
	if p.bound != nil {
		return p.bound
	}
	return handling.TxFrom(ctx)
}
