package dashboard

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/watermill-outbox/outbox/admin"
)

// What a page shows of a payload. The download has all of it.
const (
	maxTextBytes   = 128 << 10
	maxBinaryBytes = 4 << 10
	maxJSONTokens  = 20_000
	maxJSONIndent  = 16
)

// payloadView is a payload made readable.
type payloadView struct {
	Format string // "JSON", "Text" or "Binary"
	Spans  []span
	// Cut is set if the spans show only the beginning.
	Cut bool
}

// span is text with a CSS class, or with none.
type span struct{ Class, Text string }

func viewPayload(payload []byte) payloadView {
	if !utf8.Valid(payload) || bytes.ContainsFunc(payload, isBinary) {
		shown := payload[:min(len(payload), maxBinaryBytes)]
		return payloadView{Format: "Binary", Spans: []span{{Text: hex.Dump(shown)}}, Cut: len(shown) < len(payload)}
	}
	text := strings.ToValidUTF8(string(payload[:min(len(payload), maxTextBytes)]), "")
	view := payloadView{Format: "Text", Spans: []span{{Text: text}}, Cut: len(text) < len(payload)}
	if json.Valid(payload) {
		tokens := jsonToken.FindAllString(text, maxJSONTokens+1)
		view.Format, view.Spans = "JSON", layOutJSON(tokens[:min(len(tokens), maxJSONTokens)])
		view.Cut = view.Cut || len(tokens) > maxJSONTokens
	}
	return view
}

// jsonToken splits valid JSON, which may have been cut off inside a string.
var jsonToken = regexp.MustCompile(`"(?:[^"\\]|\\.)*"?|[{\[]\s*[}\]]|[{}\[\],:]|[^\s{}\[\],:"]+`)

// layOutJSON indents and colours tokens, and changes no value: numbers keep their digits, and
// objects their order and repeats. json.Indent would grow with the square of the depth.
func layOutJSON(tokens []string) []span {
	var (
		spans []span
		depth int
	)
	newline := func() string { return "\n" + strings.Repeat("  ", min(depth, maxJSONIndent)) }
	for i, token := range tokens {
		s := span{Text: token}
		switch {
		case token == "{" || token == "[":
			depth++
			s.Text += newline()
		case token == "}" || token == "]":
			depth--
			s.Text = newline() + token
		case token == ",":
			s.Text += newline()
		case token == ":":
			s.Text += " "
		case token[0] == '{' || token[0] == '[':
			s.Text = token[:1] + token[len(token)-1:]
		case token[0] != '"':
			s.Class = "json-literal"
		case i+1 < len(tokens) && tokens[i+1] == ":":
			s.Class, s.Text = "json-name", unescape(token)
		default:
			s.Class, s.Text = "json-string", unescape(token)
		}
		spans = append(spans, s)
	}
	return spans
}

// jsonEscape is a surrogate pair, or any other escape. The last form keeps the u of \\u from
// passing for the start of one.
var jsonEscape = regexp.MustCompile(`\\u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})|\\u[0-9a-fA-F]{4}|\\.`)

// unescape writes each \uXXXX in JSON as its character, if a reader would see that for what it is.
func unescape(text string) string {
	return jsonEscape.ReplaceAllStringFunc(text, func(escape string) string {
		var decoded string
		if escape[1] != 'u' || json.Unmarshal([]byte(`"`+escape+`"`), &decoded) != nil || strings.ContainsFunc(decoded, deceives) {
			return escape
		}
		return decoded
	})
}

// deceives reports a character that would seem to end a JSON string, is blank or invisible, reorders
// text, or stands for half a surrogate pair.
func deceives(r rune) bool {
	const blankBraille = '\u2800'
	return r == '"' || r == '\\' || r == utf8.RuneError || r == blankBraille || !unicode.IsPrint(r) ||
		unicode.In(r, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector)
}

// preview is a payload's beginning for a list, or its size if that would be noise.
func preview(msg admin.Summary) string {
	// Cutting may have broken the last character of good text.
	text := strings.TrimSuffix(msg.Preview, "\uFFFD")
	if text == "" || strings.ContainsFunc(text, func(r rune) bool { return isBinary(r) || r == utf8.RuneError }) {
		return size(msg.Size)
	}
	text = strings.Join(strings.Fields(text), " ")
	if strings.IndexAny(text, `{["`) == 0 {
		text = unescape(text)
	}
	return line(200, text)
}

// isBinary reports a control character that text has no use for.
func isBinary(r rune) bool { return r < '\t' }
