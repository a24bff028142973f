package endpoints

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
)

const (
	// noticeRetries keep Config.GaveUp going for about a day.
	noticeRetries = 60
	giveUpTimeout = 15 * time.Second
)

// Outage is an endpoint that seems to be gone for good.
type Outage struct {
	// Endpoint is its id.
	Endpoint string
	// Since is when its failures began.
	Since time.Time
	// Last is the attempt that decided it.
	Last Attempt
}

// considerGivingUp follows each failure. If it fails itself, the endpoint's next failure asks again.
func (s *Sender) considerGivingUp(ctx context.Context, d *handling.Delivery, endpoint string, last attempt) {
	arguments, err := json.Marshal(notice{Endpoint: endpoint, Last: last})
	if err == nil {
		n := store.GiveUpNotice{After: s.config.GiveUpAfter, Topic: s.notice.Topic(), Arguments: wire.CleanJSON(arguments), Notify: !s.config.NoNotify}
		if last.Status == http.StatusGone {
			n.After = 0
		}
		// The subscriber lends its connections to one handler at a time, for which failures would queue.
		limited, cancel := context.WithTimeout(ctx, giveUpTimeout)
		defer cancel()
		err = s.store.GiveUp(limited, s.pool, d.Fence, n)
	}
	if err != nil && ctx.Err() == nil {
		s.logger.Error("Cannot tell whether to give up on an endpoint", err, watermill.LogFields{"endpoint": endpoint})
	}
}

// tell is the job that a notice becomes.
func (s *Sender) tell(ctx context.Context, n notice) error {
	s.logger.Info("Giving up on an endpoint", watermill.LogFields{"endpoint": n.Endpoint, "failing_since": n.Since, "status": n.Last.Status})
	if s.config.GaveUp == nil {
		return nil
	}
	return s.config.GaveUp(ctx, Outage{Endpoint: n.Endpoint, Since: n.Since, Last: n.Last.public()})
}
