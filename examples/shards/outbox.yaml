# Every shard runs "outbox forward" with this file, and its own DATABASE_URL.
destinations:
  bus:
    type: kafka
    brokers: ${KAFKA_BROKERS}
    existing_topics_only: true
routes:
  - match: "credits.*"
    to: bus
