package forwarding

import "context"

// Partition is a part of a topic that can fail by itself.
type Partition struct {
	Topic string
	ID    int32
}

// Gate reports whether a message may be sent to a partition. Only its publisher knows
// which that is, and only the forwarder knows whose turn it is to probe one that has failed.
type Gate func(Partition) bool

type gateKey struct{}

// WithGate returns a context for one send.
func WithGate(ctx context.Context, gate Gate) context.Context {
	return context.WithValue(ctx, gateKey{}, gate)
}

// Enter asks the context's Gate, if it has one. When refused, a publisher returns an error
// at once, and the message is parked with the partition's others.
func Enter(ctx context.Context, partition Partition) bool {
	gate, ok := ctx.Value(gateKey{}).(Gate)
	return !ok || gate(partition)
}
