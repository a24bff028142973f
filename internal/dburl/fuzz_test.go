package dburl_test

import (
	"fmt"
	neturl "net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/dburl"
)

// namesFile matches the settings that make pgx read a file.
var namesFile = regexp.MustCompile(`file|cert|sslkey|service`)

// FuzzPassword checks that no error quotes a password, that an escaped one arrives whole, and
// that one which was pasted unescaped reaches no setting that a later error would print.
func FuzzPassword(f *testing.F) {
	for _, seed := range [][2]string{
		{"", ""}, {"x@", ""}, {"12/", "?a=b"}, {"p#", "%zz"}, {"postgres://app:", "@db/shop\n"}, {"host=db password='", "' port=x"},
		{"Host=db;Password=", ";"}, {"${", "}"}, {"jdbc:postgresql://db/shop?password=", ""},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		const secret = "hunter2"
		password := before + secret + after
		if namesFile.MatchString(password) || strings.Contains(password, "\x00") {
			t.Skip("it names a file, or no argument or variable can hold it")
		}
		clearVariables(t)
		if _, err := dburl.Parse("the URL", password); err != nil {
			require.NotContains(t, err.Error(), secret)
		}

		escaped := neturl.URL{Scheme: "postgres", User: neturl.UserPassword("app", password), Host: "db", Path: "shop"}
		config, err := dburl.Parse("the URL", escaped.String())
		require.NoError(t, err)
		require.Equal(t, password, config.ConnConfig.Password)

		config, err = dburl.Parse("the URL", "postgres://app:"+password+"@db/shop")
		switch {
		case err != nil:
			require.NotContains(t, err.Error(), secret)
		case strings.Contains(password, "?") && strings.Contains(password, "="):
			// It may be a whole URL whose last parameter has an @.
		default:
			c := config.ConnConfig
			printed := fmt.Sprint(c.Host, c.User, c.Database, c.RuntimeParams)
			for _, fallback := range c.Fallbacks {
				printed += fallback.Host
			}
			require.NotContains(t, printed, secret)
		}
	})
}
