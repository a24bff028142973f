package posting

import (
	"encoding/base64"
	"fmt"
	"math"
	"math/big"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	standard "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/credential"
)

// FuzzTarget puts a secret into each part of a target. No error may quote it, an accepted target
// must give a request, and a reply that echoes the request must lose it. Nothing is sent.
func FuzzTarget(f *testing.F) {
	for _, seed := range [][2]string{{"", ""}, {"a b", " "}, {"%", "%2F"}, {"é/", "&x=+"}, {"Bearer ", "\n"}, {"x#", "@"}, {"whsec_", "="}, {"a;", ";b"}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		const secret, site = "hunter2", "https://example.com/"
		value := before + secret + after
		for _, c := range []struct {
			url     string
			scheme  Scheme
			secrets []string
			headers http.Header
		}{
			{url: site + value},
			{url: site + "?token=" + value},
			{url: "https://app:" + value + "@example.com/"},
			{url: site, secrets: []string{value}},
			{url: site, secrets: []string{value}, scheme: SchemeStandard},
			{url: site, headers: http.Header{"Authorization": {value}}},
		} {
			target, err := NewTarget(c.url, c.scheme, c.secrets, c.headers, credential.Checker{})
			if err != nil {
				require.NotContains(t, err.Error(), secret)
				continue
			}
			req, err := target.request(t.Context(), Request{ID: "id"})
			require.NoError(t, err)
			require.NotContains(t, req.URL.RequestURI(), " ", "it would break the request line")

			password, _ := req.URL.User.Password()
			for _, echo := range append(c.secrets, req.URL.RequestURI(), req.URL.Path, req.URL.Query().Get("token"), password, req.Header.Get("Authorization")) {
				require.NotContains(t, target.Redact("refused: "+echo), secret, "%q in %q", echo, c.url)
			}
		}
	})
}

// FuzzHeaders reads Retry-After in both forms, and compares signatures with the library of Standard Webhooks.
func FuzzHeaders(f *testing.F) {
	const date = "Sun, 06 Nov 1994 08:49:37 GMT"
	for _, seed := range [][2]string{
		{"120", ""}, {"99999999999999999999", ""}, {"-1", "v1,AAAA"}, {"1.5", "v2,x v1,"}, {date, "Sunday, 06-Nov-94 08:48:37 GMT"}, {"Fri, 31 Dec 9999 23:59:59 GMT", date},
		{"7000000000A", ""}, {"", ""},
	} {
		f.Add(seed[0], seed[1])
	}
	key := []byte("0123456789abcdef")
	reference, err := standard.NewWebhook(base64.StdEncoding.EncodeToString(key))
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, a, b string) {
		wait := retryAfter(http.Header{"Retry-After": {a}, "Date": {b}})
		until, untilErr := http.ParseTime(a)
		now, nowErr := http.ParseTime(b)
		switch seconds, _ := new(big.Float).SetString("0" + a[:len(a)-len(strings.TrimLeft(a, "0123456789"))]); {
		case a != "" && strings.Trim(a, "0123456789") == "":
			asked, _ := seconds.Float64()
			require.Equal(t, min(asked, math.MaxUint32), wait.Seconds())
		case untilErr != nil:
			require.Zero(t, wait)
		case nowErr == nil:
			require.Equal(t, until.Sub(now), wait)
		}

		signedAt, id, body := time.Unix(1_700_000_000, 0), "id"+a, []byte(b)
		want, err := reference.Sign(id, signedAt, body)
		require.NoError(t, err)
		header := http.Header{}
		SchemeStandard.sign(header, [][]byte{key}, id, signedAt, body)
		require.Equal(t, want, header.Get(headerStandardSignature))

		header.Set(headerStandardSignature, fmt.Sprintf("%s %s %s", a, want, b))
		timestamp, matched := SchemeStandard.Verify(header, [][]byte{key}, body)
		require.True(t, matched, "other entries may not hide a good one")
		require.Equal(t, strconv.FormatInt(signedAt.Unix(), 10), timestamp)
		_, matched = SchemeStandard.Verify(header, [][]byte{key}, append(body, 'x'))
		require.False(t, matched)
	})
}
