package redis

import (
	"errors"
	"io"
	"net"

	goredis "github.com/redis/go-redis/v9"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
	"github.com/watermill-outbox/outbox/forwarder/internal/guard"
)

// judge returns the verdict on a failed send to one server, or err itself if that does not
// say whose fault it is.
func judge(err error) error {
	if verdict := judgeRefusal(err); verdict != nil {
		return verdict
	}
	_, replied := errors.AsType[goredis.Error](err)
	_, panicked := errors.AsType[*guard.PanicError](err)
	network, _ := errors.AsType[*net.OpError](err)
	if replied || panicked || errors.Is(err, errUnreplicated) || (network != nil && network.Op == "dial") {
		return &forwarding.OutageError{Err: err}
	}
	return err
}

// judgeRefusal returns the verdict on an error that concerns the entry or its stream, or
// nil for any other.
func judgeRefusal(err error) error {
	switch {
	case errors.Is(err, errReserved), goredis.HasErrorPrefix(err, "Protocol error: invalid bulk length"):
		return outbox.Permanent(err)
	case goredis.HasErrorPrefix(err, "WRONGTYPE"), goredis.IsPermissionError(err):
		return &forwarding.OutageError{Err: err, TopicOnly: true}
	}
	return nil
}

// hungUp reports whether the server broke the connection. Redis may do that to an entry
// that is too large, so it is no proof of an outage.
func hungUp(err error) bool {
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return network.Op != "dial" && !network.Timeout() && !errors.Is(err, net.ErrClosed)
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}
