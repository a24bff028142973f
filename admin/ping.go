package admin

import (
	"context"
	"fmt"
	"net"
	"strconv"
)

// Ping checks that the database answers and lets the outbox's tables be read. It does not wait
// for a busy pool. Its error names the database and the server.
func (a *Admin) Ping(ctx context.Context) error {
	err := a.store.Ping(ctx, a.pool)
	if err == nil {
		return nil
	}
	config := a.pool.Config().ConnConfig
	server := net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port)))
	if ctx.Err() != nil {
		err = ctx.Err() // the driver's words for it add nothing
	}
	return failure("ping", fmt.Errorf("the database %q at %s did not answer: %w", config.Database, server, err))
}
