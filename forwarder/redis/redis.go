// Package redis is the Redis Streams destination for package forwarder, built on
// watermill-redisstream. It sends to one server, to the master of a Sentinel set, or to a
// Cluster.
//
// Entries are in that library's format, so its subscriber reads them as they were
// published. The entry of a message with an ordering key has one more field, "key", for
// readers that run different keys side by side.
package redis

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
	"github.com/watermill-outbox/outbox/forwarder/internal/guard"
	"github.com/watermill-outbox/outbox/internal/credential"
	"github.com/watermill-outbox/outbox/internal/handling"
)

// Config tunes a Publisher. The zero value is valid.
type Config struct {
	// MaxLen trims each stream to about this many entries, whether or not they have been
	// read. By default nothing is trimmed.
	MaxLen int64

	// Username and Password replace those in the URL, and need no escaping. One that
	// ends in a line break, or is an unexpanded variable, is refused.
	Username string
	Password string

	// SentinelUsername and SentinelPassword are the same for the sentinels, whose
	// accounts are separate from the master's. They need a Sentinel URL.
	SentinelUsername string
	SentinelPassword string

	// WaitReplicas makes a send wait, for up to half of Timeout, until this many replicas
	// have the entry. With fewer, the send fails as an outage, and its next try adds the
	// entry again. By default the master's reply is enough, so a failover can lose entries
	// whose messages have been acked.
	WaitReplicas int

	// TLS, if set, encrypts every connection with these settings. A rediss URL alone
	// trusts the system's roots.
	TLS *tls.Config

	// Timeout limits the sending of one message or batch. The default is 10s. A Cluster
	// gets a quarter more after a failure, to show whether one shard is down or all are.
	Timeout time.Duration
}

// Publisher appends messages to the streams of a Redis server, Sentinel set or Cluster.
// It is safe for concurrent use.
type Publisher struct {
	timeout time.Duration
	maxLen  int64
	logger  watermill.LoggerAdapter
	open    opener

	noScripts atomic.Bool // the server has refused EVAL

	mu      sync.Mutex
	closed  bool
	backend backend
	stream  *redisstream.Publisher
}

// New returns a Publisher for a URL of one of these forms, or with rediss in place of
// redis for TLS:
//
//	redis://user:password@host:6379/0
//	redis+sentinel://sentinel1:26379/0?addr=sentinel2:26379&master_name=name
//	redis+cluster://user:password@node1:6379?addr=node2:6379
//
// The options are those of go-redis's ParseURL, ParseFailoverURL and ParseClusterURL. So in
// a Sentinel URL, a user and password before the @ are the sentinels', and the options
// username and password are the master's.
//
// It connects on first use, so the servers need not be up. The URL's credentials never
// appear in errors or logs.
func New(url string, config Config, logger watermill.LoggerAdapter) (*Publisher, error) {
	if config.MaxLen < 0 || config.Timeout < 0 {
		return nil, fmt.Errorf("redis: MaxLen (%d) and Timeout (%s) may not be negative", config.MaxLen, config.Timeout)
	}
	if config.WaitReplicas < 0 {
		return nil, fmt.Errorf("redis: WaitReplicas (%d) may not be negative", config.WaitReplicas)
	}
	check := credential.Checker{Logger: logger}
	if err := cmp.Or(
		check.URL(url), check.Secret("the username", config.Username), check.Secret("the password", config.Password),
		check.Secret("the sentinel username", config.SentinelUsername), check.Secret("the sentinel password", config.SentinelPassword),
	); err != nil {
		return nil, fmt.Errorf("redis: %w", err)
	}
	config.Timeout = cmp.Or(config.Timeout, 10*time.Second)
	config.TLS = guard.Guard{Logger: logger}.TLS(config.TLS)
	open, err := parseURL(url, config)
	if err != nil {
		return nil, fmt.Errorf("redis: %w", err)
	}
	if logger == nil {
		logger = watermill.NopLogger{}
	}
	return &Publisher{timeout: config.Timeout, maxLen: config.MaxLen, logger: logger, open: open}, nil
}

// Publish appends the messages to the stream named topic, one after another, and stops at
// the first that Redis has not acknowledged.
//
// The error for a message that Redis will never take is [outbox.Permanent].
func (p *Publisher) Publish(topic string, messages ...*message.Message) error {
	to, stream, err := p.use()
	if err != nil {
		return &forwarding.OutageError{Err: fmt.Errorf("redis: %w", err)}
	}
	for _, msg := range messages {
		if err := p.send(to, stream, topic, msg); err != nil {
			return err
		}
	}
	return nil
}

func (p *Publisher) send(to backend, stream *redisstream.Publisher, topic string, msg *message.Message) error {
	ctx, release := handling.ForPublish(msg.Context())
	defer release()
	limited, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	bounded := msg.Copy()
	bounded.SetContext(limited)
	if err := stream.Publish(topic, bounded); err != nil {
		return to.judge(ctx, topic, fmt.Errorf("redis: %w", err))
	}
	return nil
}

func (p *Publisher) use() (_ backend, _ *redisstream.Publisher, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, nil, errors.New("the publisher is closed")
	}
	if p.backend == nil {
		p.backend = p.open()
	}
	if p.stream == nil {
		p.stream, err = redisstream.NewPublisher(redisstream.PublisherConfig{Client: p.backend.client(), Marshaller: marshaller{}, DefaultMaxlen: p.maxLen}, p.logger)
	}
	return p.backend, p.stream, err
}

// Close closes the connections, and so fails the sends in progress. It may be called
// many times.
func (p *Publisher) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	opened := p.backend
	p.closed, p.backend = true, nil
	if opened == nil {
		return nil
	}
	// Closing the stream's publisher would do only this, and race with its Publish.
	return opened.client().Close()
}
