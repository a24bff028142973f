// Package webhook sends messages as signed HTTP requests, and verifies them for receivers.
//
// A [Publisher] is a destination for package forwarder, and an ordinary Watermill
// publisher. A receiver wraps its handler in [Verifier.Middleware] and reads the body
// with [Decode]. A request can arrive twice, so it should skip message ids that it has seen.
package webhook

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
	"github.com/watermill-outbox/outbox/forwarder/internal/guard"
	"github.com/watermill-outbox/outbox/internal/credential"
	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/posting"
)

// Publisher posts each message to one URL. It is safe for concurrent use.
type Publisher struct {
	target *posting.Target
	config Config
	own    *transport // nil if Config.Transport is the user's
	logger watermill.LoggerAdapter
	closed atomic.Bool
}

// New returns a Publisher for an http or https URL, which it does not contact. The URL's
// path, query and credentials never appear in errors or logs.
//
// It refuses a credential that was pasted wrongly, such as a secret that ends in a line
// break or the header "Authorization: Bearer $TOKEN".
func New(endpoint string, config Config, logger watermill.LoggerAdapter) (*Publisher, error) {
	if logger == nil {
		logger = watermill.NopLogger{}
	}
	target, err := posting.NewTarget(endpoint, posting.Scheme(config.Scheme), config.Secrets, config.Headers, credential.Checker{Logger: logger})
	if err == nil {
		config, err = config.resolve()
	}
	if err != nil {
		return nil, fmt.Errorf("webhook: %w", err)
	}
	p := &Publisher{target: target, config: config, logger: logger}
	if config.Transport == nil {
		config.TLS = guard.Guard{Logger: logger}.TLS(config.TLS)
		p.own = newTransport(config)
		p.config.Transport = p.own
	}
	return p, nil
}

// Publish posts the messages one after another, and stops at the first that is not
// answered with a 2xx status. The topic is the envelope's name.
//
// The error for any other status wraps a [StatusError]. For 400, 413, 422 and
// Config.PermanentStatuses it is [outbox.Permanent].
func (p *Publisher) Publish(topic string, messages ...*message.Message) error {
	if p.closed.Load() {
		return &forwarding.OutageError{Err: errors.New("webhook: the publisher is closed")}
	}
	for _, msg := range messages {
		if err := p.post(topic, msg); err != nil {
			return fmt.Errorf("webhook: %w", err)
		}
		p.logger.Trace("Posted a webhook", watermill.LogFields{"topic": topic, "message_uuid": msg.UUID})
	}
	return nil
}

func (p *Publisher) post(topic string, msg *message.Message) (err error) {
	defer guard.Guard{Logger: p.logger}.Recover("the Transport", &err)
	ctx, release := handling.ForPublish(msg.Context())
	defer release()

	if msg.UUID == "" && p.config.Scheme == SchemeStandard {
		return outbox.Permanent(errors.New("the message has no UUID, which Standard Webhooks needs as its id"))
	}
	request := posting.Request{ID: msg.UUID, Body: msg.Payload, Raw: p.config.RawPayload, Metadata: msg.Metadata}
	if !request.Raw {
		if request.Body, err = encode(topic, msg); err != nil {
			return outbox.Permanent(err)
		}
	}
	reply, err := p.target.Post(ctx, p.config.Transport, p.config.Timeout, request)
	switch silence, _ := errors.AsType[*posting.NoReplyError](err); {
	case err == nil:
		return p.judge(reply)
	case errors.Is(err, posting.ErrUnsendable):
		return outbox.Permanent(err)
	case silence != nil && !silence.Connected:
		return &forwarding.OutageError{Err: err}
	}
	return err
}

// Close closes idle connections, unless they belong to Config.Transport. Requests in
// progress go on. It may be called many times.
func (p *Publisher) Close() error {
	p.closed.Store(true)
	if p.own != nil {
		p.own.CloseIdleConnections()
	}
	return nil
}
