package forwardconfig

import (
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/forwarder/redis"
)

func (p *parser) redis(m *mapping, timeout time.Duration) opener {
	m.require("url")
	url := m.text("url")
	config := redis.Config{
		MaxLen: int64(m.number("maxlen")), Username: m.text("username"), Password: m.text("password"),
		SentinelUsername: m.text("sentinel_username"), SentinelPassword: m.text("sentinel_password"),
		WaitReplicas: m.number("wait_replicas"), TLS: m.tls(), Timeout: timeout,
	}
	return func(l watermill.LoggerAdapter) (message.Publisher, error) { return redis.New(url, config, l) }
}
