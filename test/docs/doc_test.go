// Package docs checks the Markdown pages against the repository.
package docs

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	repository = os.DirFS("../..")

	goBlock  = regexp.MustCompile("(?ms)^ *```go\n(.*?)^ *```$")
	anyBlock = regexp.MustCompile("(?ms)^ *```.*?^ *```$")
	link     = regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`)
	heading  = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInID  = regexp.MustCompile(`[^\pL\pN _-]`)
)

// read returns the files with an extension, by path.
func read(t *testing.T, extension string) map[string]string {
	t.Helper()
	files := map[string]string{}
	require.NoError(t, fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case path.Ext(name) == extension:
			text, err := fs.ReadFile(repository, name)
			files[name] = strings.ReplaceAll(string(text), "\r\n", "\n")
			return err
		}
		return nil
	}))
	require.NotEmpty(t, files)
	return files
}

// squeeze drops blank lines, indentation and alignment.
func squeeze(code string) string {
	var b strings.Builder
	for line := range strings.Lines(code) {
		if words := strings.Fields(line); len(words) > 0 {
			b.WriteString("\n" + strings.Join(words, " "))
		}
	}
	return b.String() + "\n"
}

// A snippet is an excerpt of a Go file, which the tests compile.
func TestEveryGoSnippetIsCompiled(t *testing.T) {
	var sources []string
	for _, text := range read(t, ".go") {
		sources = append(sources, squeeze(text))
	}
	snippets := 0
	for page, text := range read(t, ".md") {
		for _, block := range goBlock.FindAllStringSubmatch(text, -1) {
			snippets++
			snippet := squeeze(block[1])
			found := slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, snippet) })
			assert.True(t, found, "%s has a snippet that is in no Go file:\n%s", page, block[1])
		}
	}
	require.Positive(t, snippets)
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	pages := read(t, ".md")
	for page, text := range pages {
		for _, match := range link.FindAllStringSubmatch(anyBlock.ReplaceAllString(text, ""), -1) {
			target, anchor := page, match[2]
			if match[1] != "" {
				target = path.Join(path.Dir(page), match[1])
			}
			_, err := fs.Stat(repository, target)
			if assert.NoError(t, err, "a link in %s", page) && anchor != "" {
				assert.Contains(t, anchors(pages[target]), anchor, "a link from %s to %s", page, target)
			}
		}
	}
}

func anchors(text string) (ids []string) {
	for _, match := range heading.FindAllStringSubmatch(text, -1) {
		ids = append(ids, strings.ReplaceAll(notInID.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return ids
}

func TestTheReadmeListsEveryPage(t *testing.T) {
	pages := read(t, ".md")
	for page := range pages {
		if path.Dir(page) == "docs" {
			assert.True(t, strings.Contains(pages["README.md"], "]("+page+")"), "README.md has no link to %s", page)
		}
	}
}
