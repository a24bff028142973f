package worker

import "context"

func (w *Worker) temporary() bool { return w.sub.Lifetime > 0 }

// subscribeAgain replaces a temporary subscription that was ended while its worker was frozen or
// cut off. The new one starts after the last message that the worker has received.
func (w *Worker) subscribeAgain(cause error) error {
	ctx, cancel := context.WithTimeout(w.alive, w.exchangeTimeout())
	defer cancel()
	next, err := w.store.SubscribeTemporary(ctx, w.member.Pool(), *w.sub, &w.sub.Reached)
	if err == nil {
		_, err = w.store.DeclareLimits(ctx, w.member.Pool(), &next)
	}
	if err != nil {
		return err
	}
	w.logger.Error("The temporary subscription was made again, and may have missed messages", cause, nil)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sub.Become(next)
	w.replaceLease()
	return nil
}

// unsubscribe ends a temporary subscription.
func (w *Worker) unsubscribe() {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(w.ctx), flushTime)
	defer cancel()
	err := context.DeadlineExceeded
	w.member.Turn(ctx, func() { err = w.store.EndTemporary(ctx, w.member.Pool(), w.sub) })
	if err != nil {
		w.logger.Error("The temporary subscription could not be ended, and is left to expire", err, nil)
	}
}
