package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/watermill-outbox/outbox/forwarder/webhook"
)

var errDeclined = errors.New("the card was declined")

// world plays everyone whom the shop deals with: a bank, a mail server and a partner.
// Each of them fails by a script, so that every run shows the same troubles.
type world struct {
	log *log.Logger
	// trouble gives the status with which the partner answers the first try of an event.
	trouble func(id string) int
	// down makes the partner refuse everything.
	down atomic.Bool

	mu       sync.Mutex
	tried    map[string]bool
	received map[string][]string // by key, the topics in the order of their first acceptance
	refusals int
}

func newWorld(log *log.Logger, trouble func(id string) int) *world {
	return &world{log: log, trouble: trouble, tried: map[string]bool{}, received: map[string][]string{}}
}

func (w *world) charge(o order) error {
	if o.ID%4 == 0 {
		return errDeclined
	}
	return nil
}

func (w *world) mailReceipt(o order) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.firstTry(fmt.Sprint("receipt-", o.ID)) && o.ID%5 == 2 {
		w.log.Printf("receipt  order-%d  FAILED: the mail server is busy", o.ID)
		return errors.New("the mail server is busy")
	}
	w.log.Printf("receipt  order-%d  mailed", o.ID)
	return nil
}

// ServeHTTP is the partner's endpoint, behind the check of the signature.
func (w *world) ServeHTTP(reply http.ResponseWriter, r *http.Request) {
	if w.down.Load() {
		http.Error(reply, "the partner is down for maintenance", http.StatusServiceUnavailable)
		return
	}
	body, _ := io.ReadAll(r.Body) // the verifier has it in memory
	event, err := webhook.Decode(body)
	if err != nil {
		http.Error(reply, err.Error(), http.StatusBadRequest)
		return
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	switch status := w.trouble(event.MessageID); {
	case w.firstTry(event.MessageID) && status != 0:
		w.refusals++
		w.log.Printf("partner  %s  %-13s  FAILED with %d, and the order's later events wait", event.Key, event.Name, status)
		http.Error(reply, "the partner refuses this once, and will accept it next time", status)
	case slices.Contains(w.received[event.Key], event.Name):
		w.log.Printf("partner  %s  %-13s  seen before, ignored", event.Key, event.Name)
	default:
		w.received[event.Key] = append(w.received[event.Key], event.Name)
		w.log.Printf("partner  %s  %-13s  received", event.Key, event.Name)
	}
}

func (w *world) firstTry(what string) bool {
	first := !w.tried[what]
	w.tried[what] = true
	return first
}
