package forwardconfig

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/watermill-outbox/outbox/internal/wire"
)

// mapping reads the entries of a YAML mapping by key. Each getter returns the zero value
// for a key that is absent or wrong. The keys that were asked for are the known ones.
type mapping struct {
	p       *parser
	node    *yaml.Node // nil if it is absent or no mapping
	what    string
	entries []entry
	byKey   map[string]*yaml.Node
	known   []string
}

type entry struct{ key, value *yaml.Node }

func (p *parser) mapping(node *yaml.Node, what string) *mapping {
	m := &mapping{p: p, what: what, byKey: map[string]*yaml.Node{}}
	m.node = m.add(node, 0)
	return m
}

const maxMergeDepth = 16

// add takes the entries of node that m lacks, then those that node merges in with <<.
func (m *mapping) add(node *yaml.Node, depth int) *yaml.Node {
	if node = m.p.visit(node); node == nil {
		return nil
	}
	if node.Kind != yaml.MappingNode || depth > maxMergeDepth {
		m.p.fail(node, `%s must be a mapping of "key: value" entries`, m.what)
		return nil
	}
	var merged []*yaml.Node
	seen := map[string]bool{}
	for pair := range slices.Chunk(node.Content, 2) {
		switch key, value := m.p.visit(pair[0]), pair[1]; {
		case key == nil:
			return nil
		case key.Kind != yaml.ScalarNode:
			m.p.fail(key, "a key of %s must be a name", m.what)
		case node.Style&yaml.FlowStyle != 0 && len(seen) > 0 && isNull(value) && value.Value == "":
			// The key is not quoted, since it may be the rest of a password.
			m.p.fail(key, "an entry of %s has no value: between braces, put a value that has a comma in quotes", m.what)
		case seen[key.Value]:
			m.p.fail(key, "%s has the key %s twice", m.what, quoteKey(key))
		case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		case key.Tag == "!!merge":
			merged = append(merged, value)
		default:
			if seen[key.Value] = true; m.byKey[key.Value] == nil {
				m.entries, m.byKey[key.Value] = append(m.entries, entry{key, value}), value
			}
		}
	}
	for _, other := range merged {
		m.add(other, depth+1)
	}
	return node
}

// quoteKey leaves out what follows a colon: without a space after it, YAML reads
// "secret:value" as one key.
func quoteKey(key *yaml.Node) string {
	name, _, _ := strings.Cut(key.Value, ":")
	return strconv.Quote(name[:min(len(name), 64)])
}

// quoteWord is quoteKey for a key that should be one word. What follows a space or = may
// be its value.
func quoteWord(key *yaml.Node) string {
	word, _, _ := strings.Cut(strings.ReplaceAll(key.Value, "=", " "), " ")
	return quoteKey(&yaml.Node{Value: word})
}

func (m *mapping) get(key string) *yaml.Node {
	if !slices.Contains(m.known, key) {
		m.known = append(m.known, key)
	}
	return m.byKey[key]
}

func (m *mapping) has(key string) bool { return m.get(key) != nil }

// fail records a mistake at the value of key, or else at the mapping.
func (m *mapping) fail(key, format string, args ...any) {
	if value := m.byKey[key]; value != nil {
		m.p.fail(value, format, args...)
	} else if m.node != nil {
		m.p.fail(m.node, format, args...)
	}
}

func (m *mapping) require(keys ...string) {
	if missing := slices.DeleteFunc(keys, m.has); len(missing) > 0 {
		m.fail(missing[0], "%s lacks %s", m.what, strings.Join(missing, " and "))
	}
}

// end reports the keys that nothing asked for.
func (m *mapping) end() {
	for _, e := range m.entries {
		if !slices.Contains(m.known, e.key.Value) {
			m.p.fail(e.key, "unknown key %s in %s: expected %s", quoteWord(e.key), m.what, oneOf(slices.Sorted(slices.Values(m.known))))
		}
	}
}

func (m *mapping) mapping(key string) *mapping { return m.p.mapping(m.get(key), key) }

func (m *mapping) text(key string) string { return m.p.text(m.get(key), key) }

// name is text that is stored in the database or compared with what is.
func (m *mapping) name(key string, limit int) string {
	value := m.doubtedText(key)
	if err := wire.CheckText(key, value, limit); err != nil {
		m.fail(key, "%v", err)
		return ""
	}
	return value
}

// choice returns one of the choices, in whichever case it was written.
func (m *mapping) choice(key string, choices ...string) string {
	value := m.text(key)
	if i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, value) }); i >= 0 {
		return choices[i]
	}
	if value != "" {
		m.fail(key, "%s is %.32q: expected %s", key, value, oneOf(choices))
	}
	return ""
}

func (m *mapping) flag(key string) bool { return m.choice(key, "true", "false") == "true" }

func (m *mapping) number(key string) int {
	value := m.text(key)
	n, err := strconv.ParseInt(strings.ReplaceAll(value, "_", ""), 10, 32)
	if value != "" && (err != nil || n < 1) {
		m.fail(key, "%s is %.32q: expected a whole number from 1 to 2147483647", key, value)
		return 0
	}
	return int(n)
}

func (m *mapping) duration(key string) time.Duration {
	value := m.text(key)
	d, err := time.ParseDuration(value)
	if value != "" && (err != nil || d <= 0) {
		m.fail(key, "%s is %.32q: expected a positive duration such as 500ms, 30s, 10m or 72h", key, value)
		return 0
	}
	return d
}

func (m *mapping) list(key string) []*yaml.Node {
	node := m.p.visit(m.get(key))
	if node == nil {
		return nil
	}
	if node.Kind != yaml.SequenceNode || len(node.Content) == 0 {
		m.fail(key, `%s must be a list of at least one "- " item`, key)
		return nil
	}
	return node.Content
}

// words is texts split at commas and spaces, so that one variable can hold a whole list.
func (m *mapping) words(key string) []string {
	return strings.Fields(strings.ReplaceAll(strings.Join(m.texts(key), " "), ",", " "))
}

// texts reads a list of values, or a single one.
func (m *mapping) texts(key string) []string {
	node := m.p.visit(m.get(key))
	if node != nil && node.Kind == yaml.ScalarNode {
		return []string{m.text(key)}
	}
	var values []string
	for _, item := range m.list(key) {
		values = append(values, m.p.text(item, "an item of "+key))
	}
	return values
}
