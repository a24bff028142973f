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
func (s *Sender) Resend(ctx context.Context, endpoint string, id int64) (again int64, err error) {
	if err = checkID(endpoint); err == nil {
		again, err = s.store.Resend(ctx, s.pool, s.jobsOf(prefixOf(endpoint)), id, !s.config.NoNotify)
	}
	if err == nil && again == 0 {
		err = ErrNotFound
	} else if err == nil {
		err = s.store.Acquit(ctx, s.pool, endpoint)
	}
	if err != nil {
		return again, fmt.Errorf("endpoints: resend delivery %d: %w", id, err)
	}
	return again, nil
}

// Resume sends an endpoint's [Pending] deliveries now, in key order. Call it when the endpoint is back, or has
// been enabled or changed, after that has committed. A request that is in progress no longer counts against
// the endpoint, and is repeated at once if it fails. After an error, call it again.
func (s *Sender) Resume(ctx context.Context, endpoint string) error {
	err := checkID(endpoint)
	if err == nil {
		err = s.store.Acquit(ctx, s.pool, endpoint)
	}
	if err == nil {
		err = s.store.HurryEndpoint(ctx, s.pool, s.jobsOf(prefixOf(endpoint)))
	}
	if err != nil {
		return fmt.Errorf("endpoints: resume: %w", err)
	}
	return nil
}

// Drop ends an endpoint's [Pending] and [Failed] deliveries, and returns their number. A request that is in
// progress may yet arrive. After an error, call it again.
//
// It reads the endpoint's whole log, newest first. For a busy one, call it from a job and not under a short deadline.
func (s *Sender) Drop(ctx context.Context, endpoint string) (dropped int64, err error) {
	if err = checkID(endpoint); err == nil {
		dropped, err = s.store.DropEndpoint(ctx, s.pool, s.jobsOf(prefixOf(endpoint)))
	}
	if err == nil { // any sooner, the backlog would begin to flow
		err = s.store.Acquit(ctx, s.pool, endpoint)
	}
	if err != nil {
		return dropped, fmt.Errorf("endpoints: drop: %w", err)
	}
	return dropped, nil
}
