package main

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/jobs"
)

// The shop also sends mail for three brands, which are tenants of one queue. Each may send five
// mails a second, so the largest newsletter is done shortly before the next.
const newsletterInterval = 2 * time.Minute

var (
	readers    = map[string]int{"acme": 480, "globex": 400, "Müller & Söhne": 300}
	mailLimits = outbox.Limits{Concurrency: 8, TenantRate: outbox.Rate{Count: 5, Per: time.Second}}

	newsletter    = jobs.Define("send-newsletter", sendMail, jobs.Config{Queue: "mail"})
	passwordReset = jobs.Define("send-password-reset", sendMail, jobs.Config{Queue: "mail"})
)

type mail struct {
	Reader int `json:"reader"`
}

func sendMail(ctx context.Context, _ mail) error {
	select {
	case <-time.After(rand.N(200 * time.Millisecond)):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// addMailTo makes the Router run the mail queue, within its limits.
func (s *shop) addMailTo(router *message.Router) error {
	worker, err := jobs.NewWorker(s.pool, []jobs.Definition{newsletter, passwordReset}, jobs.WorkerConfig{
		Schema: s.schema, Queues: map[string]jobs.QueueConfig{"mail": {Limits: mailLimits}},
	}, nil)
	if err != nil {
		return err
	}
	return worker.AddTo(router)
}

// sendNewsletters enqueues a mail to every reader of every brand.
func (s *shop) sendNewsletters(ctx context.Context) error {
	var items []jobs.Item[mail]
	for brand, n := range readers {
		for reader := range n {
			items = append(items, jobs.Item[mail]{Args: mail{reader}, Options: jobs.Options{Tenant: brand}})
		}
	}
	_, err := newsletter.EnqueueBatch(ctx, s.pub, items)
	return err
}

// resetPassword enqueues a mail that goes before its brand's newsletter.
func (s *shop) resetPassword(ctx context.Context, reader int) error {
	_, err := passwordReset.Enqueue(ctx, s.pub, mail{reader}, jobs.Options{Tenant: "acme", Priority: 10})
	return err
}
