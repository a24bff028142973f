package forwardconfig

import (
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/forwarder/kafka"
)

func (p *parser) kafka(m *mapping, timeout time.Duration) opener {
	m.require("brokers")
	brokers := m.words("brokers")
	config := kafka.Config{
		JavaPartitioning: m.choice("partitioner", "sarama", "java") == "java",
		MaxMessageBytes:  m.number("max_message_bytes"), TLS: m.tls(), Timeout: timeout,
		UUIDHeader: m.cleanText("uuid_header"), Tombstones: m.flag("tombstones"), ExistingTopicsOnly: m.flag("existing_topics_only"),
	}

	sasl := m.mapping("sasl")
	sasl.require("mechanism", "username", "password")
	config.SASL = kafka.SASL{
		Mechanism: sasl.choice("mechanism", sarama.SASLTypePlaintext, sarama.SASLTypeSCRAMSHA256, sarama.SASLTypeSCRAMSHA512),
		Username:  sasl.text("username"), Password: sasl.text("password"),
	}
	sasl.end()

	compression := map[string]sarama.CompressionCodec{
		"gzip": sarama.CompressionGZIP, "snappy": sarama.CompressionSnappy, "lz4": sarama.CompressionLZ4, "zstd": sarama.CompressionZSTD,
	}[m.choice("compression", "none", "gzip", "snappy", "lz4", "zstd")]
	config.Configure = func(s *sarama.Config) { s.Producer.Compression = compression }
	return func(l watermill.LoggerAdapter) (message.Publisher, error) { return kafka.New(brokers, config, l) }
}
