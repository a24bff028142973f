package forwardconfig

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ThreeDotsLabs/watermill"
	"go.yaml.in/yaml/v3"
)

const (
	// maxEntries limits the routes, and the entries of any mapping or list.
	maxEntries = 5000
	// maxWork limits the bytes read, counting what aliases and variables repeat.
	maxWork     = 16 << 20
	nodeWork    = 64
	maxProblems = 20
)

// parser walks the YAML tree, and collects mistakes in place of stopping at the first.
type parser struct {
	path     string
	lookup   func(variable string) (string, bool)
	readFile func(path string) ([]byte, error)
	logger   watermill.LoggerAdapter

	problems []problem
	warnings []string
	failures int
	work     int
}

type problem struct {
	node *yaml.Node
	text string
}

// fail records the first mistake at a node. Later ones there follow from it.
func (p *parser) fail(node *yaml.Node, format string, args ...any) {
	p.failures++
	if len(p.problems) < maxProblems && !slices.ContainsFunc(p.problems, func(known problem) bool { return known.node == node }) {
		p.problems = append(p.problems, problem{node, fmt.Sprintf(format, args...)})
	}
}

func (p *parser) place(node *yaml.Node) string {
	return fmt.Sprintf("%s:%d:%d", p.path, node.Line, node.Column)
}

func (p *parser) err() error {
	if p.work > maxWork {
		return fmt.Errorf("%s: its aliases and variables expand to over %d bytes", p.path, maxWork)
	}
	slices.SortStableFunc(p.problems, func(a, b problem) int { return cmp.Compare(a.node.Line, b.node.Line) })
	var errs []error
	for _, problem := range p.problems {
		errs = append(errs, fmt.Errorf("%s: %s", p.place(problem.node), problem.text))
	}
	return errors.Join(errs...)
}

// visit follows an alias. It returns nil for no node, and once the work is over its limit.
func (p *parser) visit(node *yaml.Node) *yaml.Node {
	if node == nil {
		return nil
	}
	node = cmp.Or(node.Alias, node)
	if p.work += nodeWork + len(node.Value); p.work > maxWork {
		return nil
	}
	if len(node.Content) > 2*maxEntries {
		p.fail(node, "there are over %d entries", maxEntries)
		return nil
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }

// text returns a scalar with its variables expanded, or "" after a mistake. Expanding
// after parsing keeps a variable's value from being read as YAML.
func (p *parser) text(node *yaml.Node, what string) string {
	switch node = p.visit(node); {
	case node == nil:
		return ""
	case node.Kind != yaml.ScalarNode, node.Style&yaml.TaggedStyle != 0 && node.Tag != "!!str":
		p.fail(node, "%s must be a single value: put it in quotes if it begins with {, [ or !", what)
		return ""
	case bareVariable.MatchString(node.Value):
		p.fail(node, "%s looks like a variable without braces: write ${NAME}", what)
		return ""
	}
	failures := p.failures
	value := reference.ReplaceAllStringFunc(node.Value, func(match string) string { return p.expand(node, what, match) })
	if p.failures > failures {
		return ""
	}
	if value == "" || isNull(node) {
		p.fail(node, "%s is empty", what)
		return ""
	}
	return value
}

var (
	reference    = regexp.MustCompile(`\$\$\{|\$\{[^}]*\}?`)
	variable     = regexp.MustCompile(`^\$\{([A-Za-z_][A-Za-z0-9_]*)(:-([^}$]*))?\}$`)
	bareVariable = regexp.MustCompile(`^\$[A-Z_][A-Z0-9_]*$`)
)

func (p *parser) expand(node *yaml.Node, what, match string) string {
	if match == "$${" {
		return "${"
	}
	parts := variable.FindStringSubmatch(match)
	if parts == nil {
		p.fail(node, "%s has a malformed variable: write ${NAME}, ${NAME:-default}, or $${ for a literal ${", what)
		return ""
	}
	name, hasDefault, fallback := parts[1], parts[2] != "", parts[3]
	value, set := p.lookup(name)
	switch p.work += len(value); {
	case p.work > maxWork:
		return ""
	case hasDefault:
		return cmp.Or(value, fallback)
	case !set:
		p.fail(node, "variable %s is not set", name)
	case value == "":
		p.fail(node, "variable %s is empty", name)
	}
	return value
}

// oneOf lists choices for an error.
func oneOf(choices []string) string {
	if len(choices) < 2 {
		return strings.Join(choices, "")
	}
	return strings.Join(choices[:len(choices)-1], ", ") + " or " + choices[len(choices)-1]
}
