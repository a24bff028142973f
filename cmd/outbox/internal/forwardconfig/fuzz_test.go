package forwardconfig

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/wire"
)

// FuzzValue checks that a value arrives whole from a variable and from between quotes, and that
// no error quotes a secret that was pasted into its line without quotes.
func FuzzValue(f *testing.F) {
	for _, seed := range [][2]string{{"", ""}, {"*", ""}, {"!", "!x"}, {"a: ", " #"}, {"a, ", ": b"}, {"{", "}"}, {"$${", "${A:-b}"}, {"&", " é"}, {`"`, `\q"`}} {
		f.Add(seed[0], seed[1])
	}
	const (
		secret = "hunter2"
		routes = "\nroutes: [{match: a, to: a}]"
		hook   = "destinations:\n  a:\n    type: webhook\n    url: https://example.com/"
	)
	f.Fuzz(func(t *testing.T, before, after string) {
		value := before + secret + after
		read := func(text string) (*File, error) {
			p := &parser{
				path:     "outbox.yaml",
				lookup:   func(name string) (string, bool) { return value, name == "VALUE" },
				readFile: func(string) ([]byte, error) { return nil, os.ErrNotExist },
			}
			return p.parse([]byte(text))
		}

		if wire.CheckText("it", value, wire.MaxGroup) == nil {
			for _, written := range []string{"${VALUE}", strconv.QuoteToASCII(strings.ReplaceAll(value, "${", "$${"))} {
				file, err := read("group: " + written + "\n" + hook + routes)
				require.NoError(t, err)
				require.Equal(t, value, file.Config.Subscriber.ConsumerGroup)
			}
		}

		if strings.ContainsAny(value, "\r\n\u0085\u2028\u2029") || strings.Contains(before, "${") {
			return // it begins another entry, or names a variable
		}
		for _, start := range []string{
			hook, hook + "\n    secret: ", hook + "\n    headers:\n      Authorization: ",
			"destinations:\n  a:\n    type: redis\n    url: redis://cache\n    password: ",
			"destinations:\n  a:\n    type: kafka\n    brokers: a:1\n    sasl:\n      mechanism: plain\n      username: app\n      password: ",
		} {
			if _, err := read(start + value + routes); err != nil {
				require.NotContains(t, err.Error(), secret)
			}
		}
	})
}
