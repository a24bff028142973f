package endpoints

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/forwarder/webhook"
	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/posting"
	"github.com/watermill-outbox/outbox/internal/wire"
)

const (
	// excerptBytes is how much of a reply or an error is kept.
	excerptBytes = 512
	// A failure that took this long is slow: see the SQL function probe.
	slowFrom = time.Second
	// A rest that an endpoint asks for is held to this range.
	shortestRest, longestRest = time.Second, time.Hour
)

// result is an attempt, and what it shows of the endpoint.
type result struct {
	attempt
	sign wire.Sign
	slow bool
	rest time.Duration // that it asked for
}

func (r *result) err() error {
	if r.Status == 0 {
		return errors.New(r.Error)
	}
	text := strings.TrimSpace(fmt.Sprintf("status %d %s", r.Status, http.StatusText(r.Status)))
	if r.Reply != "" {
		text += fmt.Sprintf(": %.300q", r.Reply)
	}
	return errors.New(text)
}

// deliver is the job. Whatever speaks of the endpoint leaves a remark. Any other error is the application's own.
func (s *Sender) deliver(ctx context.Context, _ unread) error {
	d := handling.From(ctx)
	var l label
	if err := json.Unmarshal(d.Row.Metadata, &l); err != nil || l.Endpoint+l.TestOf == "" {
		return outbox.Permanent(errors.New("endpoints: the job is no delivery, since its metadata names no endpoint"))
	}
	endpoint, err := s.load(ctx, cmp.Or(l.Endpoint, l.TestOf))
	switch {
	case errors.Is(err, ErrDeleted):
		d.SetRemark(&wire.Remark{Sign: wire.Well, Discard: true})
		return nil
	case err != nil:
		return fmt.Errorf("endpoints: load the endpoint: %w", err)
	case endpoint.Disabled && l.TestOf == "":
		d.SetRemark(&wire.Remark{Sign: wire.Well, Wait: s.config.ProbeInterval})
		return &handling.VerdictError{Kind: handling.Snooze, Err: errors.New("the endpoint is disabled"), WaitsFor: wire.EndpointLabel}
	}

	r, err := s.send(ctx, endpoint, d.Row)
	if err != nil {
		return err
	}
	detail, err := json.Marshal(r.attempt)
	if err != nil {
		return err
	}
	d.SetRemark(&wire.Remark{
		Detail: detail, Discard: l.TestOf != "" && r.sign != wire.Well,
		Sign: r.sign, Slow: r.slow, Wait: r.rest, LongestRest: s.config.ProbeInterval,
	})
	if r.sign == wire.Well || l.TestOf != "" {
		return nil
	}
	s.considerGivingUp(ctx, d, l.Endpoint, r.attempt)
	return &handling.VerdictError{Kind: handling.RetryAfter, Delay: max(s.config.wait(d.Attempt()), r.rest), Err: r.err(), WaitsFor: wire.EndpointLabel}
}

// load hides the job's transaction, which would otherwise stay open during the request.
func (s *Sender) load(ctx context.Context, id string) (Endpoint, error) {
	ctx, cancel := context.WithTimeout(outbox.WithoutTx(ctx), s.config.Timeout)
	defer cancel()
	return s.config.Load(ctx, id)
}

func (s *Sender) send(ctx context.Context, e Endpoint, row *wire.Claimed) (result, error) {
	request := posting.Request{ID: row.UUID, Body: row.Payload, Raw: s.config.RawPayload}
	if request.Raw {
		envelope, err := webhook.Decode(row.Payload)
		if err != nil {
			return result{}, outbox.Permanent(err)
		}
		request.Body = envelope.Payload
	}

	began := time.Now()
	r := result{attempt: attempt{At: began.UTC()}, sign: wire.Failed}
	target, err := s.target(e)
	if err != nil {
		r.Error = excerpt(err.Error())
		return r, nil
	}
	reply, err := target.Post(ctx, s.transport, s.config.Timeout, request)
	took := time.Since(began)
	r.Microseconds, r.slow = took.Microseconds(), took >= min(slowFrom, s.config.Timeout)

	switch silence, _ := errors.AsType[*posting.NoReplyError](err); {
	case err == nil:
		r.Status, r.Reply = reply.Status, excerpt(target.Redact(reply.Body))
		r.sign, r.rest = judge(reply)
	case errors.Is(err, posting.ErrUnsendable):
		r.Error = err.Error()
	case silence == nil || blamesProxy(err):
		return r, err
	default:
		r.Error = excerpt(explain(silence, target))
		if silence.TimedOut {
			r.sign = wire.Down
		}
	}
	return r, nil
}

// judge returns what a reply shows of its endpoint, and the rest that it asks for.
func judge(reply posting.Reply) (wire.Sign, time.Duration) {
	switch {
	case reply.Accepted():
		return wire.Well, 0
	case reply.BlamesBody():
		return wire.Refused, 0
	case reply.Status == http.StatusGone:
		return wire.Down, 0
	case reply.Status == http.StatusTooManyRequests, reply.RetryAfter > 0:
		return wire.Failed, min(max(reply.RetryAfter, shortestRest), longestRest)
	}
	return wire.Failed, 0
}

// excerpt returns the start of a text in a form that can be stored.
func excerpt(text string) string {
	text = wire.CleanError(strings.TrimSpace(text))
	if len(text) > excerptBytes {
		return strings.ToValidUTF8(text[:excerptBytes], "") + "…"
	}
	return text
}
