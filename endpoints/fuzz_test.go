package endpoints

import (
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/posting"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// FuzzCustomerText covers what a customer may choose. No id reaches into another endpoint's log, and
// package net agrees that an accepted address is not private. Nothing is dialled.
func FuzzCustomerText(f *testing.F) {
	for _, seed := range [][3]string{
		{"a", "a/", "=k"}, {"a/=", "a%2F=", "::ffff:10.0.0.1"}, {strings.Repeat("/", wire.MaxTenant), "/", strings.Repeat("k", wire.MaxKey)},
		{"a", "A", "127.0.0.1"}, {"é", "e", "fe80::1%eth0"}, {"a", "b", "::1"},
	} {
		f.Add(seed[0], seed[1], seed[2])
	}
	rule := newGuard(nil)
	f.Fuzz(func(t *testing.T, endpoint, other, text string) {
		host, _, _ := strings.Cut(text, "%")
		if ip := net.ParseIP(host); ip != nil && (ip.IsPrivate() || !ip.IsGlobalUnicast()) {
			require.Error(t, rule.control("tcp", net.JoinHostPort(text, "443"), nil))
			require.Error(t, rule.checkLiteral(host))
		}

		if checkID(endpoint) != nil || wire.CheckText("the key", text, wire.MaxKey) != nil {
			return
		}
		keys := []string{testKey(endpoint), keyOf(endpoint, posting.Head{Key: &text})}
		if len(text) <= wire.MaxUUID {
			keys = append(keys, keyOf(endpoint, posting.Head{MessageID: text}))
		}
		for i, key := range keys {
			require.NoError(t, wire.CheckText("the key", key, wire.MaxKey))
			require.Equal(t, endpoint == other, strings.HasPrefix(key, prefixOf(other)))
			require.NotContains(t, keys[:i], key)
		}
		require.Equal(t, text == other, keys[1] == keyOf(endpoint, posting.Head{Key: &other}))
	})
}
