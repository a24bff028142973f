package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/watermill-outbox/outbox/forwarder/webhook"
)

// A manner is how a customer's server answers its nth request. A status of 0 is no answer.
type manner func(n int) (status int, retryAfter string)

func always(status int, retryAfter string) manner {
	return func(int) (int, string) { return status, retryAfter }
}

var healthy = always(http.StatusOK, "")

// customer is a server that receives webhooks.
type customer struct {
	name   string
	server *httptest.Server
	out    *log.Logger

	mu        sync.Mutex
	secret    string
	manner    manner
	requests  int
	accepted  map[string][]string // topics, by invoice
	invoiceOf map[string]string   // by event id
	wrong     error
}

func newCustomer(name string, m manner, out *log.Logger) *customer {
	c := &customer{name: name, manner: m, out: out, accepted: map[string][]string{}, invoiceOf: map[string]string{}}
	c.server = httptest.NewServer(c)
	return c
}

func (c *customer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	status, retryAfter := c.take(r.Header, body)
	if status == 0 {
		<-r.Context().Done()
		return
	}
	if retryAfter != "" {
		w.Header().Set("Retry-After", retryAfter)
	}
	w.WriteHeader(status)
	_, _ = io.WriteString(w, http.StatusText(status))
}

func (c *customer) take(header http.Header, body []byte) (status int, retryAfter string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	event, err := c.read(header, body)
	if err != nil {
		c.wrong = errors.Join(c.wrong, fmt.Errorf("%s got a wrong request: %w", c.name, err))
		return http.StatusUnauthorized, ""
	}
	c.requests++
	c.invoiceOf[event.MessageID] = event.Key
	status, retryAfter = c.manner(c.requests)
	answer := fmt.Sprint(status)
	switch {
	case status == http.StatusOK && event.Key != "":
		c.accepted[event.Key] = append(c.accepted[event.Key], event.Name)
	case status == 0:
		answer = "hangs"
	case retryAfter != "":
		answer += ", Retry-After: " + retryAfter
	}
	c.out.Printf("%-8s %-6s %-15s %s", c.name, event.Key, event.Name, answer)
	return status, retryAfter
}

func (c *customer) read(header http.Header, body []byte) (webhook.Envelope, error) {
	verifier, err := standardwebhooks.NewWebhook(c.secret)
	if err == nil {
		err = verifier.Verify(body, header)
	}
	event, decodeErr := webhook.Decode(body)
	if _, leaked := event.Headers["clerk"]; leaked {
		err = errors.New("it has internal metadata")
	}
	return event, errors.Join(err, decodeErr)
}

func (c *customer) change(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

// check fails unless the customer has accepted just these topics of each invoice, in order.
func (c *customer) check(invoices []string, topics ...string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	want := map[string][]string{}
	for _, invoice := range invoices {
		want[invoice] = topics
	}
	if !maps.EqualFunc(c.accepted, want, slices.Equal) {
		return errors.Join(c.wrong, fmt.Errorf("%s has accepted %v, and should have %v", c.name, c.accepted, want))
	}
	return c.wrong
}
