package endpoints

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/retrymw"
)

// Config ties a Sender to the application. Only [Sender.Run] needs List and Load, and all the rest is optional.
type Config struct {
	// Schema is the PostgreSQL schema of the outbox. The default is "outbox".
	Schema string

	// List returns the ids of the endpoints that are to get an event: up to 100,000, each of 1 to 255 bytes.
	// It is asked about every event in the outbox, and returns none for those that are not for customers.
	//
	// After an error it is asked again, and the event's key waits. [outbox.Permanent], or a result past
	// those limits, makes the event a dead letter, for which its key waits too.
	List func(ctx context.Context, topic string, event *message.Message) ([]string, error)

	// Load returns an endpoint as it is now, before each attempt. [ErrDeleted] drops the delivery. Any
	// other error spends an attempt, and does not count against the endpoint.
	Load func(ctx context.Context, id string) (Endpoint, error)

	// GaveUp is told that an endpoint has answered 410, or has failed for GiveUpAfter, so that it can
	// disable the endpoint. It is told once. The count starts afresh after a success, a resend, a resume, a drop,
	// or a day in which the endpoint had nothing to retry.
	//
	// It runs as a job: it is retried after an error, and what it writes through [outbox.Tx] happens once.
	GaveUp func(ctx context.Context, outage Outage) error

	// GiveUpAfter is how long an endpoint may fail with no success. It is judged at each failure, so keep it
	// below the sum of Retries. The default is 72h.
	GiveUpAfter time.Duration

	// Retries are the waits between a delivery's attempts, each lengthened at random by up to a tenth. The
	// default is 5s, 1m, 5m, 30m, 2h, 5h, 10h, 14h, 20h and 24h: eleven attempts in over three days.
	Retries []time.Duration

	// ProbeInterval is the longest rest of an endpoint that is down, and how often Load is asked about
	// one that is disabled and has deliveries. The default is 5m.
	ProbeInterval time.Duration

	// Timeout limits a request, from connecting to the end of the reply, and each call of Load. The default is 15s.
	Timeout time.Duration

	// Concurrency is the most requests that this Sender has open. The default is 1024.
	Concurrency int

	// Limits bound the requests of all Senders together, and a tenant there is an endpoint. The default
	// of TenantConcurrency is 4.
	Limits outbox.Limits

	// Metadata names the entries of an event's metadata that go into the envelope. By default none do.
	Metadata []string

	// RawPayload sends the payload as the body, in place of an envelope.
	RawPayload bool

	// Allow lists addresses that may be dialled although they are not public.
	Allow []netip.Prefix

	// Proxy, an http, https or socks5 URL, makes all requests. The environment's is never used. A proxy
	// resolves host names itself, so it must refuse those that lead to private addresses.
	Proxy *url.URL

	// TLS gives a client certificate or private CAs.
	TLS *tls.Config

	// StartAtNewest makes the first Run ever skip the events that were published before it.
	StartAtNewest bool

	// Hooks observe the end of each run in the queue. The tenant of a delivery's is its endpoint.
	Hooks retrymw.Hooks

	// These are as in [subscriber.Config], with the same defaults.
	Lease         time.Duration
	ShutdownGrace time.Duration
	PollInterval  time.Duration
	NoNotify      bool
	ListenPool    *pgxpool.Pool
}

var defaultRetries = []time.Duration{
	5 * time.Second, time.Minute, 5 * time.Minute, 30 * time.Minute, 2 * time.Hour,
	5 * time.Hour, 10 * time.Hour, 14 * time.Hour, 20 * time.Hour, 24 * time.Hour,
}

const longestWait = 365 * 24 * time.Hour

// resolve fills in the defaults and checks the result. Package jobs checks the rest.
func (c Config) resolve() (Config, error) {
	c.GiveUpAfter = cmp.Or(c.GiveUpAfter, 72*time.Hour)
	c.ProbeInterval = cmp.Or(c.ProbeInterval, 5*time.Minute)
	c.Timeout = cmp.Or(c.Timeout, 15*time.Second)
	c.Concurrency = cmp.Or(c.Concurrency, 1024)
	c.Limits.TenantConcurrency = cmp.Or(c.Limits.TenantConcurrency, 4)
	if len(c.Retries) == 0 {
		c.Retries = defaultRetries
	}
	c.Retries, c.Metadata = slices.Clone(c.Retries), slices.Clone(c.Metadata)

	err := errors.Join(
		checkWait("GiveUpAfter", c.GiveUpAfter), checkWait("ProbeInterval", c.ProbeInterval), checkWait("Timeout", c.Timeout),
		cmp.Or(checkWait("a wait in Retries", slices.Min(c.Retries)), checkWait("a wait in Retries", slices.Max(c.Retries))),
	)
	for i, prefix := range c.Allow {
		if !prefix.IsValid() || prefix.Addr().Is4In6() {
			err = errors.Join(err, fmt.Errorf("entry %d of Allow is not a prefix such as 10.1.0.0/16 or fd00::/64", i+1))
		}
	}
	if p := c.Proxy; p != nil && (p.Hostname() == "" || !slices.Contains([]string{"http", "https", "socks5", "socks5h"}, p.Scheme)) {
		err = errors.Join(err, errors.New("the Proxy is not of the form http://host:port, https://host:port or socks5://host:port"))
	}
	return c, err
}

func checkWait(name string, d time.Duration) error {
	if d < 0 || d > longestWait {
		return fmt.Errorf("%s is %s, outside the range from 0 to a year", name, d)
	}
	return nil
}

// wait is the time from a failed attempt, counted from 1, to the next.
func (c *Config) wait(attempt int) time.Duration {
	d := c.Retries[min(attempt, len(c.Retries))-1]
	return d + rand.N(d/10+1)
}
