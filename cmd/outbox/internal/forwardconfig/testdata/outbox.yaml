destinations:
  partner:
    type: webhook
    url: https://partner.example.com/hooks
    secret: ${HOOK_SECRET}
  stream:
    type: redis
    url: redis://localhost:6379/0
    stream: "events:{topic}"
    maxlen: 100000
  bus:
    type: kafka
    brokers: [localhost:9092]
routes:
  - match: "partner.*"
    to: partner
  - match: "analytics.*"
    to: stream
  - match: "*"
    to: bus
