package main

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox"
)

const (
	topic       = "bench"
	payloadSize = 256
)

// workload says what the messages are, and what handling one means.
type workload struct {
	Messages int
	// Message i has key i mod Keys, and their order is checked. 0 is no keys.
	Keys int
	// Size is that of a payload, by default payloadSize.
	Size int
	// Sleep is how long a handler takes.
	Sleep time.Duration
	// WriteRow makes a handler insert a row in the transaction that acks its message.
	WriteRow bool
	// Tenants is how many share the messages. They alternate, unless the messages are ByTenant.
	Tenants  int
	ByTenant bool
	// Message i has priority i mod Priorities.
	Priorities int
	// The handlers of the first Lingering messages take a second longer.
	Lingering int
	// Traced makes a handler also record its end and its process.
	Traced bool
}

func (w workload) tenant(number int) int {
	if w.ByTenant {
		return number * w.Tenants / w.Messages
	}
	return number % w.Tenants
}

func (w workload) key(number int) string { return "order-" + strconv.Itoa(number%w.Keys) }

func (w workload) priority(number int) int { return number % w.Priorities }

func tenantName(tenant int) string { return fmt.Sprintf("tenant-%06d", tenant) }

const insertRow = "insert into business (id, amount) values ($1, 100)"

// A payload is the JSON {"text":"…"}, whose text begins with the message's number.
const (
	payloadPrefix = `{"text":"`
	numberDigits  = 10
)

func (w workload) text(number int) []byte {
	const letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
	size := cmp.Or(w.Size, payloadSize) - len(payloadPrefix) - len(`"}`)
	text := fmt.Appendf(make([]byte, 0, size), "%0*d", numberDigits, number)
	// Random, so that PostgreSQL cannot compress it away.
	for bits := uint64(0); len(text) < size; bits >>= 6 {
		if bits == 0 {
			bits = rand.Uint64()
		}
		text = append(text, letters[bits%64])
	}
	return text
}

func (w workload) message(number int) *message.Message {
	return message.NewMessage(watermill.NewUUID(), fmt.Appendf(nil, `%s%s"}`, payloadPrefix, w.text(number)))
}

func (w workload) keyedMessage(number int) *message.Message {
	msg := w.message(number)
	if w.Keys > 0 {
		outbox.SetKey(msg, w.key(number))
	}
	if w.Tenants > 0 {
		outbox.SetTenant(msg, tenantName(w.tenant(number)))
	}
	if w.Priorities > 0 {
		outbox.SetPriority(msg, w.priority(number))
	}
	return msg
}

func numberOfText(text string) (int, error) { return strconv.Atoi(text[:numberDigits]) }

func numberOf(msg *message.Message) (int, error) { return numberOfPayload(msg.Payload) }

func numberOfPayload(payload []byte) (int, error) {
	return numberOfText(string(payload[len(payloadPrefix):][:numberDigits]))
}

// batches calls publish with the items for the numbers from up to to, a few megabytes at
// a time.
func batches[T any](w workload, from, to int, item func(number int) T, publish func([]T) error) error {
	size := min(5000, 1+(8<<20)/cmp.Or(w.Size, payloadSize))
	for ; from < to; from += size {
		batch := make([]T, min(size, to-from))
		for i := range batch {
			batch[i] = item(from + i)
		}
		if err := publish(batch); err != nil {
			return err
		}
	}
	return nil
}
