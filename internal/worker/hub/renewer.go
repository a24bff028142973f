package hub

import (
	"context"
	"slices"

	"github.com/watermill-outbox/outbox/internal/store"
)

// mostRenewed is the most leases in one statement.
const mostRenewed = 2000

// Renew extends a lease whose exchange is late, and reports whether it has. It needs no Turn.
func (m *Member) Renew(ctx context.Context, renewal store.Renewal) bool {
	select {
	case renewed := <-m.installation.renewals.ask(renewal):
		return renewed
	case <-ctx.Done():
		return false
	}
}

func (in *installation) runRenewer(ctx context.Context) {
	for in.renewals.await(ctx) {
		questions, renewals := in.renewals.take(mostRenewed)
		bounded, cancel := context.WithTimeout(ctx, statementTimeout)
		renewed, err := in.store.Renew(bounded, in.hub.pool, renewals)
		cancel()
		slices.Sort(renewed)
		for _, q := range questions {
			_, found := slices.BinarySearch(renewed, q.about.Lease)
			q.answer <- found && err == nil // the late exchange reports an error's cause
		}
	}
}
