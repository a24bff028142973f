package dashboard

import (
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/admin"
)

// FuzzPayloadView checks that laying out JSON changes no token, and that text is shown as it is.
func FuzzPayloadView(f *testing.F) {
	for _, payload := range []string{
		`{"a":[1.50,{},[ ]],"a":"\u00e9\ud83d\ude00\ud83d\u0022\\u0041"}`, `12345678901234567890`, "plain \"text\"", "\x00\xff", ` "\u202e" `,
	} {
		f.Add([]byte(payload))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		view := viewPayload(payload)
		var shown strings.Builder
		for _, s := range view.Spans {
			shown.WriteString(s.Text)
		}
		require.True(t, utf8.ValidString(shown.String()))
		require.LessOrEqual(t, shown.Len(), (2*maxJSONIndent+2)*len(payload)+100)
		require.Equal(t, json.Valid(payload) && utf8.Valid(payload), view.Format == "JSON")
		switch {
		case view.Cut:
		case view.Format == "Text":
			require.Equal(t, string(payload), shown.String())
		case view.Format == "JSON":
			require.True(t, json.Valid([]byte(shown.String())), shown.String())
			require.Equal(t, tokensOf(string(payload)), tokensOf(shown.String()))
		}
	})
}

func tokensOf(text string) (tokens []json.Token) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
		tokens = append(tokens, token)
	}
	return tokens
}

// FuzzRequest covers what the dashboard reads from an address or a form: a search, the way back, and a selection.
func FuzzRequest(f *testing.F) {
	packed, err := selection{Parts: []part{{State: admin.Dead, IDs: idSet{3, 5}}}}.pack()
	require.NoError(f, err)
	for _, text := range []string{"#12", "9223372036854775808", "a&key=b #%", "./messages?key=1&done=requeue", "//example.com/messages", "it's", "\xff", packed} {
		f.Add(text, int64(len(text)))
	}
	f.Fuzz(func(t *testing.T, text string, id int64) {
		filter := admin.Filter{Topic: text, Group: text + "g", Pattern: text + "p", Key: text + "k", UUID: text + "u", Error: text + "e", Tenant: text + "t", AsListed: true}
		target, err := url.Parse(filterLink("messages", filter))
		require.NoError(t, err)
		require.Equal(t, filter, filterFrom(target.Query()))

		if found := idIn(text); found != 0 {
			require.Equal(t, strings.TrimLeft(text, "#0"), strconv.FormatInt(found, 10))
		}
		require.Equal(t, max(id, 0), idIn("#"+strconv.FormatInt(id, 10)))

		for _, r := range []*http.Request{
			{URL: &url.URL{Path: "/confirm", RawQuery: url.Values{"back": {text}}.Encode()}},
			{URL: &url.URL{Path: "/confirm"}, Header: http.Header{"Referer": {text}}},
		} {
			page, params := returnTo(r)
			require.Contains(t, routes, page)
			back, err := url.Parse(address(page, params))
			require.NoError(t, err)
			require.Equal(t, url.URL{Path: "./" + page, RawQuery: params.Encode()}, *back)
			require.False(t, params.Has("done"))
		}

		require.Equal(t, text, unquoteShell(t, shellWord(text)))

		if _, err := unpack(text); err != nil {
			require.ErrorContains(t, err, "nothing was changed")
		}
		ids := idSet{1, id, int64(len(text))}
		slices.Sort(ids)
		asked := selection{Parts: []part{{Ref: admin.Ref{Group: strings.ToValidUTF8(text, "")}, State: admin.Dead, IDs: ids}}}
		packed, err := asked.pack()
		require.NoError(t, err)
		answered, err := unpack(packed)
		require.NoError(t, err)
		require.Equal(t, asked, answered)
	})
}

// unquoteShell reads one word as a POSIX shell does, and fails at anything that the shell would act on.
func unquoteShell(t *testing.T, word string) string {
	var text []byte
	for i, quoted := 0, false; i < len(word); i++ {
		switch c := word[i]; {
		case c == '\'':
			quoted = !quoted
		case !quoted && c == '\\':
			i++
			text = append(text, word[i])
		default:
			require.True(t, quoted || !strings.ContainsRune("|&;<>()$`\" \t\n*?[#~{!", rune(c)), word)
			text = append(text, c)
		}
	}
	return string(text)
}
