package forwardconfig

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/forwarder/webhook"
)

func (p *parser) webhook(m *mapping, timeout time.Duration) opener {
	m.require("url")
	url := m.text("url")
	config := webhook.Config{
		Secrets:    append(m.texts("secret"), m.texts("secrets")...),
		RawPayload: m.flag("raw_payload"), Timeout: timeout, MaxRetryAfter: m.duration("max_retry_after"),
		Headers: http.Header{}, TLS: m.tls(), PermanentStatuses: m.statuses("permanent_statuses"),
	}
	if m.choice("scheme", "outbox", "standard") == "standard" {
		config.Scheme = webhook.SchemeStandard
	}
	for _, e := range m.mapping("headers").entries {
		config.Headers.Add(e.key.Value, p.text(e.value, "header "+quoteWord(e.key)))
	}
	if config.TLS != nil && strings.HasPrefix(strings.ToLower(url), "http:") {
		m.fail("url", "the destination has tls, but its url does not begin with https")
	}
	return func(l watermill.LoggerAdapter) (message.Publisher, error) { return webhook.New(url, config, l) }
}

func (m *mapping) statuses(key string) []int {
	var codes []int
	for _, word := range m.words(key) {
		code, err := strconv.Atoi(word)
		if err != nil || code < 300 || code > 599 {
			m.fail(key, "%s has %.32q: expected HTTP statuses from 300 to 599, such as [404, 409]", key, word)
		}
		codes = append(codes, code)
	}
	return codes
}
