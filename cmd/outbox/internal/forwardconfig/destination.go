package forwardconfig

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/forwarder"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// opener makes a destination's publisher, once its entries have been read without a mistake.
type opener func(watermill.LoggerAdapter) (message.Publisher, error)

func (p *parser) destination(e entry) *forwarder.Destination {
	failures := p.failures
	d := &forwarder.Destination{Name: e.key.Value}
	if err := wire.CheckText("a destination's name", d.Name, wire.MaxGroup); err != nil || d.Name == "" {
		p.fail(e.key, "a destination's name must be 1 to %d bytes of text", wire.MaxGroup)
	}
	m := p.mapping(e.value, fmt.Sprintf("destination %s", quoteKey(e.key)))
	m.require("type")
	timeout := m.duration("timeout")
	d.GiveUpAfter = m.duration("give_up_after")
	if timeout > time.Minute/2 {
		d.Timeout = max(2*timeout, timeout) // the publisher's own limit comes first
	}

	var open opener
	switch m.choice("type", "webhook", "redis", "kafka") {
	case "webhook":
		d.Topic, open = m.template("name"), p.webhook(m, timeout)
	case "redis":
		d.Topic, d.KeyMetadata, open = m.template("stream"), m.doubtedText("key_metadata"), p.redis(m, timeout)
	case "kafka":
		d.Topic, d.KeyMetadata, open = m.template("topic"), m.doubtedText("key_metadata"), p.kafka(m, timeout)
		if d.Topic != "" && !wire.KafkaTopic.MatchString(strings.ReplaceAll(d.Topic, wire.Placeholder, "t")) {
			m.fail("topic", "topic %.64q has characters that Kafka refuses: use ASCII letters, digits, dots, underscores and hyphens", d.Topic)
		}
	default:
		return d
	}
	m.end()
	if p.failures == failures && p.work <= maxWork {
		logger := cmp.Or[watermill.LoggerAdapter](p.logger, watermill.NopLogger{})
		if publisher, err := open(logger.With(watermill.LogFields{"destination": d.Name})); err != nil {
			p.fail(e.key, "%s: %v", m.what, err)
		} else {
			d.Publisher = publisher
		}
	}
	return d
}

func (m *mapping) template(key string) string {
	value := m.doubtedText(key)
	if err := wire.CheckTemplate(value); err != nil {
		m.fail(key, "%s %v", key, err)
	}
	return value
}
