package forwardconfig

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestANameThatWasSpoiledByPasting(t *testing.T) {
	for name, want := range map[string]string{
		"id\u00a0": "begins or ends with", "\u200bid": "begins or ends with", `" id"`: "begins or ends with", "|\n      id": "a line break",
		"my\u00a0id": "has a no-break space", "“id”": "is in curly quotes", "‘id’": "is in curly quotes",
		"id": "", "my id": "", "clé 👩‍🔧": "",
	} {
		file, err := parse(strings.Replace(sample(t), "brokers:", "uuid_header: "+name+"\n    brokers:", 1))
		if want == "" {
			require.NoError(t, err)
			assert.Empty(t, file.Warnings)
			continue
		}
		assert.ErrorContains(t, err, "outbox.yaml:13:18: uuid_header ")
		assert.ErrorContains(t, err, want)

		for old, entry := range map[string]string{
			`match: "partner.*"`: "match: ", "maxlen: 100000": "key_metadata: ", `stream: "events:{topic}"`: "stream: ", "destinations:": "group: ",
		} {
			replacement := entry + name
			if entry == "group: " {
				replacement += "\n" + old
			}
			file, err = parse(strings.Replace(sample(t), old, replacement, 1))
			require.NoError(t, err)
			require.Len(t, file.Warnings, 1, replacement)
			assert.Regexp(t, `^outbox.yaml:\d+:\d+: `+strings.TrimSuffix(entry, ": ")+` ".*`+want, file.Warnings[0])
		}
	}
}

func TestAWrongIndentIsNamedAsACause(t *testing.T) {
	_, err := parse(sample(t) + "limits:\nrate: 1/s\n  concurrency: 2\n")
	assert.ErrorContains(t, err, "line 23: mapping values are not allowed in this context (check the indentation")
}
