//go:build faults && unix

package faults

import (
	"context"
	"errors"
	"log"
	"time"

	"github.com/watermill-outbox/outbox/admin"
)

// operate requeues dead letters and deletes finished messages, as fast as they come.
func (c *child) operate(ctx context.Context) {
	operator := get(admin.New(c.pool, admin.Config{}, nil))
	for sleep(ctx, 100*time.Millisecond) {
		bounded, cancel := context.WithTimeout(ctx, 10*time.Second)
		requeued, requeueErr := operator.Requeue(bounded, admin.Filter{All: true}, admin.Options{})
		cleaned, cleanupErr := operator.Cleanup(bounded, admin.Cleanup{}, admin.Options{})
		_, tallyErr := c.pool.Exec(bounded, `insert into operations values ($1, $2)`, requeued, cleaned.Messages)
		cancel()
		if err := errors.Join(requeueErr, cleanupErr, tallyErr); err != nil {
			log.Print(err)
		}
	}
}
