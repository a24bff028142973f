package kafka

import (
	"errors"
	"net"
	"time"

	"github.com/IBM/sarama"

	"github.com/watermill-outbox/outbox/forwarder/internal/guard"
)

// guardCallbacks keeps a panic in the settings' callbacks from ending the process. Sarama's
// PanicHandler is global and leaves sends hanging.
func guardCallbacks(s *sarama.Config, g guard.Guard) {
	s.Net.TLS.Config = g.TLS(s.Net.TLS.Config)
	if s.Net.Proxy.Dialer != nil {
		s.Net.Proxy.Dialer = dialer{g, s.Net.Proxy.Dialer.Dial}
	}
	guardBackoff(g, "Metadata.Retry.BackoffFunc", &s.Metadata.Retry.BackoffFunc, s.Metadata.Retry.Backoff)
	guardBackoff(g, "Producer.Retry.BackoffFunc", &s.Producer.Retry.BackoffFunc, s.Producer.Retry.Backoff)
	guardBackoff(g, "Producer.Transaction.Retry.BackoffFunc", &s.Producer.Transaction.Retry.BackoffFunc, s.Producer.Transaction.Retry.Backoff)

	sasl := &s.Net.SASL
	if sasl.TokenProvider != nil {
		sasl.TokenProvider = tokenProvider{g, sasl.TokenProvider}
	}
	if generate := sasl.SCRAMClientGeneratorFunc; generate != nil {
		sasl.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &guardedSCRAM{guard: g, generate: generate} }
	}
	if build := sasl.GSSAPI.BuildSpn; build != nil {
		sasl.GSSAPI.BuildSpn = func(service, host string) string {
			// No ticket is issued for an empty name.
			return guard.Or(g, "Net.SASL.GSSAPI.BuildSpn", "", func() string { return build(service, host) })
		}
	}
}

func guardBackoff(g guard.Guard, name string, field *func(retries, maxRetries int) time.Duration, fallback time.Duration) {
	if backoff := *field; backoff != nil {
		*field = func(retries, maxRetries int) time.Duration {
			return guard.Or(g, name, fallback, func() time.Duration { return backoff(retries, maxRetries) })
		}
	}
}

type dialer struct {
	guard guard.Guard
	dial  func(network, address string) (net.Conn, error)
}

func (d dialer) Dial(network, address string) (conn net.Conn, err error) {
	defer d.guard.Recover("Net.Proxy.Dialer", &err)
	return d.dial(network, address)
}

type tokenProvider struct {
	guard    guard.Guard
	provider sarama.AccessTokenProvider
}

func (p tokenProvider) Token() (token *sarama.AccessToken, err error) {
	defer p.guard.Recover("Net.SASL.TokenProvider", &err)
	if token, err = p.provider.Token(); token == nil && err == nil {
		err = errors.New("the TokenProvider returned neither a token nor an error")
	}
	return token, err
}

type guardedSCRAM struct {
	guard    guard.Guard
	generate func() sarama.SCRAMClient
	client   sarama.SCRAMClient
	err      error // of Done, for the next Step to return
}

const scramName = "the SCRAM client"

func (c *guardedSCRAM) Begin(username, password, authzID string) (err error) {
	defer c.guard.Recover(scramName, &err)
	c.client = c.generate()
	return c.client.Begin(username, password, authzID)
}

func (c *guardedSCRAM) Step(challenge string) (response string, err error) {
	if c.err != nil {
		return "", c.err
	}
	defer c.guard.Recover(scramName, &err)
	return c.client.Step(challenge)
}

func (c *guardedSCRAM) Done() bool {
	defer c.guard.Recover(scramName, &c.err)
	return c.client.Done()
}
