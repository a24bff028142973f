// Package deploy tests the ways in which the outbox is deployed and moved: query
// modes, PgBouncer, roles, restores, logical replication, and a stored dump of each
// schema version. It holds only tests.
package deploy
