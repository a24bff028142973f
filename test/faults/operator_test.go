//go:build faults && unix

package faults

import (
	"context"
	"errors"
	"log"
	"slices"
	"strconv"
	"time"

	"github.com/watermill-outbox/outbox/admin"
)

// operate discards a few dead letters, requeues the rest and deletes finished messages, as fast as they come.
func (c *child) operate(ctx context.Context) {
	operator := get(admin.New(c.pool, admin.Config{}, nil))
	for sleep(ctx, 100*time.Millisecond) {
		bounded, cancel := context.WithTimeout(ctx, 10*time.Second)
		discardErr := c.discard(bounded, operator)
		requeued, requeueErr := operator.Requeue(bounded, admin.Filter{All: true}, admin.Options{})
		cleaned, cleanupErr := operator.Cleanup(bounded, admin.Cleanup{}, admin.Options{})
		_, tallyErr := c.pool.Exec(bounded, `insert into operations values ($1, $2)`, requeued, cleaned.Messages)
		cancel()
		if err := errors.Join(discardErr, requeueErr, cleanupErr, tallyErr); err != nil {
			log.Print(err)
		}
	}
}

// discard drops the dead letters of every third refund.
func (c *child) discard(ctx context.Context, operator *admin.Admin) error {
	dead, err := operator.List(ctx, admin.Filter{State: admin.Dead, Topic: refundTopic}, admin.Page{})
	for _, m := range dead.Messages {
		number := get(strconv.ParseInt(m.Preview, 10, 64))
		for _, d := range m.Deliveries {
			if err != nil || number%3 != 0 || d.State != admin.Dead {
				continue
			}
			c.record(Event{Kind: Discarding, Time: Now(), Message: number, Group: uint8(slices.Index(patterns, d.Pattern))})
			_, err = operator.Discard(ctx, admin.Filter{IDs: []int64{m.ID}, State: admin.Dead, Group: d.Group, Pattern: d.Pattern}, admin.Options{})
		}
	}
	return err
}
