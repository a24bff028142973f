package main

import (
	"encoding/json"
	"net"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

// FuzzText covers the command's small readers of arguments, and its escapes for the terminal.
func FuzzText(f *testing.F) {
	for _, text := range []string{
		"7d", "1572864h", "106752d", "213504d", "1h30m", "-1s", "2026-03-01T09:00:00+01:00", "127.0.0.1:80", "[::1]:80", "LOCALHOST:1", "127.0.0.1.example.com:80",
		"\x1b[2J\u009b\u202e\xff", "p@ss/w rd", `12345678901234567890`, "\U000e0001",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		checkPeriod(t, text)
		checkListen(t, text)
		checkEscapes(t, text)

		const secret = "hunter2"
		address := url.URL{Scheme: "postgres", User: url.UserPassword("app", text+secret), Host: "db"}
		require.NotContains(t, maskPasswords("unknown command "+strconv.Quote(address.String())), secret)
		escaped := strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(text) + secret
		for _, settings := range []string{"password='" + escaped + "'", "password = '" + escaped + "'", `password=x\ "` + secret} {
			require.NotContains(t, maskPasswords("unknown command "+strconv.Quote("host=db "+settings)), secret)
		}

		if utf8.ValidString(text) {
			payload, err := json.Marshal(map[string]map[string]string{"order": {"id": text}})
			require.NoError(t, err)
			require.Equal(t, text, jsonField(payload, "order.id"))
		}
		if json.Valid([]byte(text)) && strings.Trim(text, "0123456789+-.eE") == "" && text != "" {
			require.Equal(t, text, jsonField([]byte(`{"id": `+text+`}`), "id"), "a number keeps its digits")
		}
	})
}

func checkPeriod(t *testing.T, text string) {
	period, err := parsePeriod(text)
	if err != nil {
		if moment, err := parseMoment(text); err == nil {
			want, err := time.Parse(time.RFC3339, text)
			require.NoError(t, err)
			require.True(t, want.Equal(moment))
		}
		return
	}
	require.GreaterOrEqual(t, period, time.Duration(0))
	if days, err := strconv.ParseInt(strings.TrimSuffix(text, "d"), 10, 64); err == nil {
		require.Equal(t, days, int64(period/day))
	}
	again, err := parsePeriod(formatPeriod(period))
	require.NoError(t, err)
	require.Equal(t, period, again)
	moment, err := parseMoment(text)
	require.NoError(t, err)
	require.False(t, moment.Add(period/2).After(time.Now().Add(time.Hour)), "a period counts back from now")
}

// checkListen opens nothing. Without a password, only a loopback address may pass.
func checkListen(t *testing.T, text string) {
	if address, err := (gate{}).address(text); err == nil {
		host, _, err := net.SplitHostPort(address)
		require.NoError(t, err)
		host, _, _ = strings.Cut(host, "%")
		require.True(t, net.ParseIP(host).IsLoopback(), address)
	}
}

func checkEscapes(t *testing.T, text string) {
	steers := func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }
	shown := printable(text, "\n")
	require.True(t, utf8.ValidString(shown))
	require.False(t, strings.ContainsFunc(shown, steers), shown)
	require.Equal(t, utf8.ValidString(text) && !strings.ContainsFunc(text, steers), shown == text)

	var (
		printed strings.Builder
		read    string
	)
	require.NoError(t, printJSON(&printed, text))
	require.False(t, strings.ContainsFunc(printed.String(), steers), printed.String())
	require.NoError(t, json.Unmarshal([]byte(printed.String()), &read))
	require.Equal(t, string([]rune(text)), read)
}
