package redis

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"regexp"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	goredis "github.com/redis/go-redis/v9"
	"github.com/vmihailenco/msgpack"

	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
)

func init() {
	forwarding.RegisterBatcher(func(p *Publisher) forwarding.SendBatch { return p.sendBatch })
}

// appendAll runs the XADD of Publish for each entry, and stops at the first that fails. Its
// arguments are MaxLen, and then each entry's UUID, metadata, payload and key.
//
// A script is one command, so it is refused, redirected or repeated as a whole. A transaction is
// not: if Redis refuses MULTI, the XADDs behind it run bare, and any of them can fail alone.
const appendAll = `
local add = {'xadd', KEYS[1], '*'}
if ARGV[1] ~= '0' then add = {'xadd', KEYS[1], 'maxlen', '~', ARGV[1], '*'} end
local n = #add
add[n+1], add[n+3], add[n+5], add[n+7] = '` + redisstream.UUIDHeaderKey + `', 'metadata', 'payload', 'key'
for i = 2, #ARGV, 4 do
	add[n+2], add[n+4], add[n+6], add[n+8] = unpack(ARGV, i, i+3)
	redis.call(unpack(add, 1, add[n+8] == '' and n+6 or n+8))
end
return 1`

// scriptsRefused matches the reply of a server or proxy that lacks EVAL, or denies it to the user.
var scriptsRefused = regexp.MustCompile(`(?i)^(NOPERM .* the 'eval' command|(ERR )?(unknown|unsupported) command)`)

// sendBatch is a [forwarding.SendBatch]. After an error from Redis it reports no entry as sent.
func (p *Publisher) sendBatch(ctx context.Context, topic string, entries []forwarding.Entry) ([]bool, error) {
	if p.noScripts.Load() {
		return nil, nil // the forwarder would log an error for every batch
	}
	to, _, err := p.use()
	if err != nil {
		return nil, fmt.Errorf("redis: %w", err)
	}
	args := append(make([]any, 0, 5+4*len(entries)), "eval", appendAll, 1, topic, p.maxLen)
	args, included, leftOut := marshalBatch(args, entries)

	ctx, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	eval := goredis.NewIntCmd(ctx, args...)
	eval.SetFirstKeyPos(3)
	if err := to.client().Process(ctx, eval); err != nil {
		if scriptsRefused.MatchString(err.Error()) && !p.noScripts.Swap(true) {
			p.logger.Info("Redis refuses EVAL, so messages are sent one at a time until a restart", watermill.LogFields{"reply": err.Error()})
		}
		return nil, fmt.Errorf("redis: %w", err)
	}
	return included, leftOut
}

// marshalBatch appends the entries to the arguments of appendAll, and reports which. It leaves
// out one that cannot be marshalled, and the later ones of its key.
func marshalBatch(args []any, entries []forwarding.Entry) (_ []any, included []bool, leftOut error) {
	included = make([]bool, len(entries))
	stopped := map[string]bool{}
	var buffer bytes.Buffer // holds all the metadata
	encoder := msgpack.NewEncoder(&buffer)
	for i := range entries {
		e, start := &entries[i], buffer.Len()
		if stopped[e.Key] {
			continue
		}
		var err error
		if e.Metadata.Get(redisstream.UUIDHeaderKey) != "" {
			err = errReserved
		} else if len(e.Metadata) > 0 {
			err = encoder.Encode(map[string]string(e.Metadata))
		}
		if err != nil {
			stopped[e.Key] = e.Key != "" // entries without a key have no order
			leftOut = cmp.Or(leftOut, fmt.Errorf("redis: message %s: %w", e.UUID, err))
			continue
		}
		// A pointer to a string becomes an argument without an allocation.
		args, included[i] = append(args, &e.UUID, buffer.Bytes()[start:], e.Payload, &e.Key), true
	}
	return args, included, leftOut
}
