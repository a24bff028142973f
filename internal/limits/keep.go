package limits

import "context"

type keepKey struct{}

// Keep returns a context with which Subscribe leaves the stored limits as they are. It is for
// consumers that stand in for an application's workers, and do not know their limits.
func Keep(ctx context.Context) context.Context { return context.WithValue(ctx, keepKey{}, true) }

// Kept reports whether ctx comes from [Keep].
func Kept(ctx context.Context) bool { return ctx.Value(keepKey{}) != nil }
