package webhook

// Scheme is a way of signing requests. Both use HMAC-SHA256.
type Scheme int

const (
	// SchemeOutbox sends "X-Outbox-Signature: t=<unix seconds>,v1=<hex signature>", over
	// "{t}.{body}". The key is the secret's own bytes.
	SchemeOutbox Scheme = iota
	// SchemeStandard follows the Standard Webhooks specification, with the headers
	// webhook-id, webhook-timestamp and webhook-signature. A secret is base64, usually
	// after the prefix "whsec_".
	SchemeStandard
)
