package operator

import (
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

// longEscape is PostgreSQL's way to write a character, which Go's regexp spells otherwise.
var longEscape = regexp.MustCompile(`\\U([0-9a-f]{8})`)

// FuzzSearchText checks that a search in any case agrees with strings.EqualFold, whatever
// operators its text has, and that only a UUID gets other spellings.
func FuzzSearchText(f *testing.F) {
	for _, seed := range [][2]string{{"Straße", "STRAẞE"}, {"a.*(", "abc("}, {`\U00000041|`, "A"}, {"K", "\u212a"}, {"0190F3A2-7B1C-7d4e-8f00-0123456789ab", ""}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, text, other string) {
		if !utf8.ValidString(text) || !utf8.ValidString(other) || len(text) > 1000 {
			t.Skip("a search refuses invalid text, and Go's regexp long text")
		}
		pattern, err := regexp.Compile("^" + longEscape.ReplaceAllString(anyCase(text), `\x{$1}`) + "$")
		require.NoError(t, err)
		for _, candidate := range []string{text, strings.ToUpper(text), strings.ToLower(text), other} {
			require.Equal(t, strings.EqualFold(text, candidate), pattern.MatchString(candidate), candidate)
		}

		spellings := Search{UUID: text, Forgiving: true}.uuids()
		require.Contains(t, spellings, text)
		if len(spellings) > 1 {
			require.Len(t, strings.ReplaceAll(text, "-", ""), 32)
			require.Empty(t, strings.Trim(text, "-0123456789abcdefABCDEF"))
		}
	})
}
