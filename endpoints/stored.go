package endpoints

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/watermill-outbox/outbox/internal/posting"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// This file has the stored form of a delivery, which every later release must read. It is a job with the
// event's UUID, whose payload is the envelope.

// unread stands for the arguments of a delivery, which are sent as they were stored.
type unread struct{}

// label is a delivery's metadata. Either Endpoint or TestOf is set. A test has no tenant, so it neither
// waits for an endpoint that is down nor counts towards that.
type label struct {
	Endpoint string    `json:"_outbox_tenant,omitempty"`
	TestOf   string    `json:"test_of,omitempty"`
	Topic    string    `json:"topic"`
	Time     time.Time `json:"time"`
}

// attempt is the detail of an entry in a delivery's history.
type attempt struct {
	At           time.Time `json:"at"`
	Microseconds int64     `json:"us"`
	Status       int       `json:"status,omitempty"`
	Reply        string    `json:"reply,omitempty"`
	Error        string    `json:"error,omitempty"`
}

// notice is the arguments of the job that calls Config.GaveUp.
type notice struct {
	Endpoint string    `json:"endpoint"`
	Since    time.Time `json:"since,omitzero"`
	Last     attempt   `json:"last"`
}

func checkID(id string) error {
	if id == "" {
		return errors.New("an endpoint's id is empty")
	}
	return wire.CheckText("an endpoint's id", id, wire.MaxTenant)
}

// prefixOf begins the key of each of an endpoint's deliveries, and of no other's.
func prefixOf(endpoint string) string { return "$" + url.PathEscape(endpoint) + "/" }

// testKey is shared by an endpoint's tests, so that they take one sender at most.
func testKey(endpoint string) string { return prefixOf(endpoint) + "!/" }

// keyOf orders a delivery behind those of the same endpoint and event key. Without an event key it has its own.
func keyOf(endpoint string, head posting.Head) string {
	prefix := prefixOf(endpoint)
	switch {
	case head.Key == nil:
		return prefix + "~" + head.MessageID
	case len(prefix)+1+len(*head.Key) > wire.MaxKey:
		return fmt.Sprintf("%s#%x", prefix, sha256.Sum256([]byte(*head.Key)))
	}
	return prefix + "=" + *head.Key
}

func newDelivery(key string, l label, head posting.Head, envelope []byte) (store.Outgoing, error) {
	l.Topic, l.Time = head.Name, head.CreatedAt
	metadata, err := json.Marshal(l)
	return store.Outgoing{UUID: head.MessageID, Key: key, Metadata: wire.CleanJSON(metadata), Payload: envelope}, err
}
