package wire_test

import (
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/internal/wire"
)

func TestMain(m *testing.M) { testdb.Main(m) }

func FuzzMatch(f *testing.F) {
	for _, seed := range [][2]string{{"a*a", "a"}, {"*ab*b", "ab"}, {"a.*", "a.b.c"}, {"**", ""}, {"*", "$job/a"}, {"$job/*", "$job/a"}, {"é*", "é\n"}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, p, topic string) {
		if !utf8.ValidString(p) || !utf8.ValidString(topic) || len(p) > 255 {
			t.Skip("publishers and subscribers refuse these")
		}
		model := regexp.MustCompile(`(?s)^` + strings.ReplaceAll(regexp.QuoteMeta(p), `\*`, ".*") + `$`)
		want := model.MatchString(topic) && strings.HasPrefix(p, "$job/") == strings.HasPrefix(topic, "$job/")
		require.Equal(t, want, wire.Match(p, topic))
	})
}

func TestMatchAgreesWithSQL(t *testing.T) {
	db := testdb.New(t)
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"a", "a", "A", ".", "%", "_", `\`, "é", "$job/"}
	var patterns, topics []string
	for range 20_000 {
		// The topic mostly follows the pattern, or few would match.
		var p, topic string
		for range random.IntN(6) {
			piece, other := pieces[random.IntN(len(pieces))], pieces[random.IntN(len(pieces))]
			switch random.IntN(6) {
			case 0, 1:
				p, topic = p+"*", topic+strings.Repeat(other, random.IntN(3))
			case 2:
				p, topic = p+piece, topic+strings.Repeat(other, random.IntN(2))
			default:
				p, topic = p+piece, topic+piece
			}
		}
		patterns, topics = append(patterns, p), append(topics, topic)
	}
	inSQL := testdb.Column[bool](db, "select outbox.matches(p, t) from unnest($1::text[], $2::text[]) u (p, t)", patterns, topics)
	require.Subset(t, inSQL, []bool{true, false})
	for i, want := range inSQL {
		require.Equal(t, want, wire.Match(patterns[i], topics[i]), "%q against %q", patterns[i], topics[i])
	}
}
