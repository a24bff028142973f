package dashboard

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/watermill-outbox/outbox/admin"
)

func TestJSONEscapesAreShownAsText(t *testing.T) {
	for payload, want := range map[string]string{
		`{"\u0438\u043C\u044f":9007199254740993}`: "{\n  \"имя\": 9007199254740993\n}",
		`"\u003cb\u003e \uD83D\ude00 caf\u00e9"`:  `"<b> 😀 café"`,
		`"\\u0041 \\\u0041 \n\/"`:                 `"\\u0041 \\A \n\/"`,
		`"\ud83d\u0041\ude00"`:                    `"\ud83dA\ude00"`,
	} {
		assert.Equal(t, want, shown(viewPayload([]byte(payload))))
	}
	assert.Equal(t, `{"name":"Ян \u04`, preview(admin.Summary{Preview: `{"name":"\u042f\u043d \u04`}))
	assert.Equal(t, `C:\u0041`, preview(admin.Summary{Preview: `C:\u0041`}))
}

func TestJSONEscapesThatWouldDeceiveStay(t *testing.T) {
	for name, payload := range map[string]string{
		"syntax":    `"a\u0022,\u005c"`,
		"controls":  `"\u0000\u000a\u001b\u009b\u2028"`,
		"direction": `"\u202e\u2066\u200f\u061c"`,
		"invisible": `"\u200b\u200d\u00ad\ufeff\u3164\u034f\ufe0f\udb40\udc41"`,
		"blank":     `"\u00a0\u2003\u2800"`,
	} {
		assert.Equal(t, payload, shown(viewPayload([]byte(payload))), name)
	}
}
