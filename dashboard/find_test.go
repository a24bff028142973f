package dashboard_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/watermill-outbox/outbox/dashboard"
)

func TestANearMissIsFound(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	const uuid = "0b1e5f0a-7c2d-4e3f-8a9b-c0d1e2f3a4b5"
	s.Jam()
	s.Exec(`select outbox.publish('mail', '', key => '#1001', uuid => $1), outbox.publish('mail', '', key => '#1'),
		outbox.publish('mail', '', key => 'padded '), outbox.publish('mail', '', key => 'padded')`, uuid)

	for text, want := range map[string]string{
		"order-7 ": "messages?key=order-7", "padded ": "messages?key=padded+", "#1001": "messages?key=%231001", "#1": "messages?key=%231",
		"#2": "message?id=2", "2": "message?id=2", strings.ToUpper(uuid) + "\t": "message?id=3", "#99": "messages?key=%2399",
		"#99999999999999999999": "messages?key=%2399999999999999999999",
	} {
		assert.Equal(t, "./"+want, s.get("find?q="+url.QueryEscape(text)).Header().Get("Location"), text)
	}
	assert.Equal(t, "./message?id=1", s.get("messages?key=%231").link("the message with that id"))

	for query, want := range map[string]string{
		"key=order-7+": "2 1", "key=padded+": "5", "group=billing+&topic=+order.*": "2 1", "uuid=" + strings.ToUpper(uuid): "3",
	} {
		assert.Equal(t, want, s.get("messages?"+query).ids(), query)
	}
	assert.Equal(t, "1", s.get("blocked?key=order-7%C2%A0").ids())
	assert.Contains(t, s.get(s.get("messages?state=dead&key=order-7+").link("Requeue all")).text(), "Requeue 1 dead letter?")
}

func TestAnEmptyResultSaysWhatToTry(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	s.Jam()
	for _, c := range []struct{ query, advice, want string }{
		{"state=ready&key=order-7", "Look in every state", "2 1"},
		{"topic=paid", "Topics that contain “paid”", "2"},
		{"key=created", "Topics that contain “created”", "1"},
		{"key=declined", "Errors that contain “declined”", "1"},
		{"uuid=order-7", "The key “order-7”", "2 1"},
	} {
		empty := s.get("messages?" + c.query)
		assert.Empty(t, empty.ids(), c.query)
		assert.Equal(t, c.want, s.get(empty.link(c.advice)).ids(), c.query)
	}
}
