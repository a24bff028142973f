// Package batching is how the packages that consume tell a subscriber to hand out batches.
package batching

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// DefaultPrefetch is the subscriber's, which bounds what all batches hold.
const DefaultPrefetch = 4000

const (
	defaultSize  = 100
	defaultBytes = 4 << 20
	maxSize      = 10_000
	maxWait      = time.Hour
)

// Rule fills in the defaults of a user's bounds, and checks them.
func Rule(b outbox.Batch) (*wire.BatchRule, error) {
	switch {
	case b.Size < 0 || b.Size > maxSize:
		return nil, fmt.Errorf("the batch's Size %d is outside the range 1 to %d", b.Size, maxSize)
	case b.Bytes < 0:
		return nil, fmt.Errorf("the batch's Bytes %d is negative", b.Bytes)
	case b.Wait < 0 || b.Wait > maxWait:
		return nil, fmt.Errorf("the batch's Wait %s is outside the range 0 to %s", b.Wait, maxWait)
	}
	return &wire.BatchRule{Size: cmp.Or(b.Size, defaultSize), Bytes: cmp.Or(b.Bytes, defaultBytes), Wait: b.Wait}, nil
}

// OfAll puts every message under one rule.
func OfAll(rule *wire.BatchRule) wire.Batching {
	return wire.Batching{RuleOf: func(string) *wire.BatchRule { return rule }, Smallest: rule.Size, Reserve: rule.Size}
}

type key struct{}

// With returns a context for Subscribe.
func With(ctx context.Context, b wire.Batching) context.Context {
	return context.WithValue(ctx, key{}, b)
}

// Take returns what With has put in a context, and a context without it: messages inherit
// that, and a handler may subscribe with its own.
func Take(ctx context.Context) (context.Context, wire.Batching) {
	b, _ := ctx.Value(key{}).(wire.Batching)
	if b.RuleOf != nil {
		ctx = With(ctx, wire.Batching{})
	}
	return ctx, b
}
