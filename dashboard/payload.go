package dashboard

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"regexp"
	"strings"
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

// layOutJSON indents and colours tokens, and changes none: numbers keep their digits, and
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
			s.Class = "json-name"
		default:
			s.Class = "json-string"
		}
		spans = append(spans, s)
	}
	return spans
}

// preview is a payload's beginning for a list, or its size if that would be noise.
func preview(msg admin.Summary) string {
	// Cutting may have broken the last character of good text.
	text := strings.TrimSuffix(msg.Preview, "\uFFFD")
	if text == "" || strings.ContainsFunc(text, func(r rune) bool { return isBinary(r) || r == utf8.RuneError }) {
		return size(msg.Size)
	}
	return line(200, strings.Join(strings.Fields(text), " "))
}

// isBinary reports a control character that text has no use for.
func isBinary(r rune) bool { return r < '\t' }
