// Package outbox is the shared vocabulary of a transactional outbox for Watermill
// on PostgreSQL.
//
// An application publishes a message in the same transaction as its data. If that
// commits, every subscription gets the message at least once, in order within its
// key. If it rolls back, the message never existed.
//
// This package holds what both sides use:
//
//   - options of one message: [SetKey], [SetDelay], [SetRunAt], [SetMaxAttempts]
//   - a transaction in a context: [WithTx], [Tx] and their database/sql twins
//   - facts about the message in hand: [DeliveryFrom]
//   - errors as a handler's verdict: [Permanent], [RetryAfter], [Snooze]
//   - many messages at once: [Batch], [BatchErrors]
//
// The work is done by the packages below it. Start with schema, publisher and
// subscriber, then add retrymw, inboxmw, jobs, forwarder or endpoints as needed.
package outbox
