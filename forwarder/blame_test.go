package forwarder

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/handling"
)

// spent plays a history of sends, and counts the attempts that they cost. A step is a
// message's letter and what happens to it: ( begins a send, + ends it well, - ends it with
// an error, and ! with a known outage.
func spent(t *testing.T, history string) (n int) {
	t.Helper()
	h, now, sends := healthProbing(time.Second), time.Now(), map[byte]*attempt{}
	for step := range strings.FieldsSeq(history) {
		for _, event := range step[1:] {
			var err error
			switch now = now.Add(time.Minute); event {
			case '(':
				sends[step[0]], err = h.begin(now, int64(step[0]), "t")
				require.NoError(t, err)
			case '+':
				h.succeeded(sends[step[0]])
			case '-':
				err = h.fail(now, sends[step[0]], errors.New("status 404"))
			case '!':
				err = h.fail(now, sends[step[0]], Unavailable(errors.New("status 503")))
			}
			if err != nil && kindOf(err) != handling.Snooze {
				n++
			}
		}
	}
	return n
}

func TestWhichFailuresSpendAnAttempt(t *testing.T) {
	for name, c := range map[string]struct {
		history string
		want    int
	}{
		"a lone message":                       {"a(+ m(- m(- m(- m(-", 0},
		"sends from before the outage":         {"a( b( c( m(- a+ m(- b+ m(- c+ m(-", 0},
		"a refusal that arrives after its end": {"m(- m( a(+ m-", 0},
		"a blip, and then an outage":           {"m(- a(+ m(- m(- m(- b(+ m(+", 0},
		"a blip, an outage and a late refusal": {"m(- a(+ m(- m( b(+ m-", 0},
		"a second outage during the backlog":   {"m(- a(- b(- c(- d(- a(+ m(- b(- c(- d(- m(-", 0},
		"known outages are no evidence":        {"m(! a(+ m(! b(+ m(! c(+ m(-", 0},
		"others keep getting through":          {"m(- a(+ m(- b(+ m(- c(+ m(-", 2},
		"others overlap its sends":             {"m( a(+ m- b(+ c( m( c+ m- d(+ m( e(+ m-", 1},
		"others get through no longer":         {"m(- a(+ m(- b(+ m(- m(- m(-", 1},
	} {
		assert.Equal(t, c.want, spent(t, c.history), name)
	}
}
