package languages

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const root = "../../"

// examples are the files that TestExamples runs.
var examples = []string{"examples/python/with_psycopg.py", "examples/python/with_django.py", "examples/node/with_pg.mjs"}

var snippet = regexp.MustCompile("(?ms)^```(?:python|js)\n(.*?)^```$")

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(root + name)
	require.NoError(t, err)
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

func TestThePageShowsExcerptsOfTheExamples(t *testing.T) {
	var shown []string
	for _, block := range snippet.FindAllStringSubmatch(read(t, "docs/languages.md"), -1) {
		i := slices.IndexFunc(examples, func(name string) bool { return strings.Contains(read(t, name), "\n"+block[1]) })
		if assert.GreaterOrEqual(t, i, 0, "no example has this snippet:\n%s", block[1]) {
			shown = append(shown, examples[i])
		}
	}
	assert.Subset(t, shown, examples)
}
