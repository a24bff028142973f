package endpoints

import (
	"context"
	"errors"
	"fmt"
)

// ErrNotFound means that the endpoint has no such delivery, or that retention has deleted it.
var ErrNotFound = errors.New("no such delivery")

// Resend sends one of an endpoint's deliveries again, with the same body and event id, and returns the ID under
// which the log shows that. It also ends the endpoint's rest.
//
// A [Pending] delivery ends its wait, and a [Failed] one gets fresh attempts. Any other is copied. Those two
// join the end of their key.
func (s *Sender) Resend(ctx context.Context, endpoint string, id int64) (int64, error) {
	again, err := s.thenAcquit(ctx, endpoint, func() (int64, error) {
		again, err := s.store.Resend(ctx, s.pool, s.jobsOf(prefixOf(endpoint)), id, !s.config.NoNotify)
		if err == nil && again == 0 {
			err = ErrNotFound
		}
		return again, err
	})
	if err != nil {
		return again, fmt.Errorf("endpoints: resend delivery %d: %w", id, err)
	}
	return again, nil
}

// Resume sends an endpoint's [Pending] deliveries now, in key order. Call it when the endpoint is back, or has
// been enabled or changed, after that has committed. After an error, call it again.
func (s *Sender) Resume(ctx context.Context, endpoint string) error {
	if _, err := s.mend(ctx, endpoint, false); err != nil {
		return fmt.Errorf("endpoints: resume: %w", err)
	}
	return nil
}

// Drop ends an endpoint's [Pending] and [Failed] deliveries, and returns their number. A request that is in
// progress may yet arrive. After an error, call it again.
func (s *Sender) Drop(ctx context.Context, endpoint string) (int64, error) {
	dropped, err := s.mend(ctx, endpoint, true)
	if err != nil {
		return dropped, fmt.Errorf("endpoints: drop: %w", err)
	}
	return dropped, nil
}

func (s *Sender) mend(ctx context.Context, endpoint string, drop bool) (int64, error) {
	return s.thenAcquit(ctx, endpoint, func() (int64, error) {
		return s.store.MendEndpoint(ctx, s.pool, s.jobsOf(prefixOf(endpoint)), drop)
	})
}

// thenAcquit changes an endpoint's deliveries, and only then lets them flow.
func (s *Sender) thenAcquit(ctx context.Context, endpoint string, change func() (int64, error)) (int64, error) {
	if err := checkID(endpoint); err != nil {
		return 0, err
	}
	n, err := change()
	if err != nil {
		return n, err
	}
	return n, s.store.Acquit(ctx, s.pool, endpoint)
}
