// Package forwardconfig reads the configuration file of "outbox forward".
package forwardconfig

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ThreeDotsLabs/watermill"
	"go.yaml.in/yaml/v3"

	"github.com/watermill-outbox/outbox/forwarder"
	"github.com/watermill-outbox/outbox/internal/wire"
	"github.com/watermill-outbox/outbox/retrymw"
)

// maxFileBytes limits the file, and each certificate file that it names.
const maxFileBytes = 1 << 20

// File is a valid configuration. None of its destinations has been contacted.
type File struct {
	Routes []forwarder.Route
	Config forwarder.Config
	// Warnings point at what is allowed but probably a mistake.
	Warnings []string

	destinations map[string]*forwarder.Destination
}

// Close closes every destination.
func (f *File) Close() error {
	var errs []error
	for _, d := range f.destinations {
		if d.Publisher != nil {
			errs = append(errs, d.Publisher.Close())
		}
	}
	return errors.Join(errs...)
}

// Load reads the file at path, with variables from the environment. The error has a line
// for each mistake, which gives its place and quotes no secret.
func Load(path string, logger watermill.LoggerAdapter) (*File, error) {
	text, err := readFile(path)
	if err != nil {
		return nil, err
	}
	p := &parser{path: path, lookup: os.LookupEnv, logger: logger, readFile: func(name string) ([]byte, error) {
		if !filepath.IsAbs(name) {
			name = filepath.Join(filepath.Dir(path), name)
		}
		return readFile(name)
	}}
	return p.parse(text)
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("%s is over the limit of %d bytes", path, maxFileBytes)
	}
	return text, err
}

func (p *parser) parse(text []byte) (*File, error) {
	root, err := decode(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p.path, err)
	}
	f := &File{destinations: map[string]*forwarder.Destination{}}
	top := p.mapping(root, "the file")
	sub := &f.Config.Subscriber
	sub.ConsumerGroup = top.name("group", wire.MaxGroup)
	sub.Serial, sub.SkipDead, sub.StartAtNewest = top.flag("serial"), top.flag("skip_dead"), top.flag("start_at_newest")
	if sub.MaxAttempts = retrymw.Unlimited; top.text("max_attempts") != "unlimited" {
		sub.MaxAttempts = top.number("max_attempts")
	}

	top.require("destinations", "routes")
	for _, e := range top.mapping("destinations").entries {
		f.destinations[e.key.Value] = p.destination(e)
	}
	for _, node := range top.list("routes") {
		p.route(f, node)
	}
	sub.Limits = p.limits(f, top.mapping("limits"))
	top.end()

	if err := p.err(); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	f.Warnings = p.warnings
	return f, nil
}

// decode returns the content of the one document in text.
func decode(text []byte) (*yaml.Node, error) {
	if bytes.HasPrefix(text, []byte("```")) {
		return nil, errors.New("line 1: remove the Markdown fence (```) around the file")
	}
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, errors.New("the file is empty: it needs destinations and routes")
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, explainSyntax(err)
		case isNull(document.Content[0]):
		case root != nil:
			return nil, fmt.Errorf("line %d: a second YAML document begins: remove the --- before it", document.Content[0].Line)
		default:
			root = document.Content[0]
		}
	}
}

func explainSyntax(err error) error {
	text := strings.TrimPrefix(err.Error(), "yaml: ")
	switch {
	case strings.Contains(text, "unknown anchor"):
		// The parser quotes the name, which may be a secret that begins with *.
		return errors.New("a value begins with * and names no anchor: put it in quotes")
	case strings.Contains(text, "UTF-"), strings.Contains(text, "control characters"), strings.Contains(text, "Unicode"):
		return fmt.Errorf("%s: save the file as UTF-8", text)
	}
	return fmt.Errorf("%s (check the indentation, use plain spaces, not tabs or no-break spaces, and quote values that begin with * or {, or have ${ inside brackets)", text)
}

func (p *parser) route(f *File, node *yaml.Node) {
	m := p.mapping(node, "a route")
	defer m.end()
	m.require("match")
	r := forwarder.Route{Match: m.name("match", wire.MaxTopic), Ignore: m.flag("ignore")}
	to := m.text("to")
	r.To = f.destinations[to]
	switch {
	case r.Ignore == m.has("to"):
		m.fail("to", `a route needs either "to" or "ignore: true"`)
	case to != "" && r.To == nil:
		m.fail("to", "unknown destination %.64q: the file has %q", to, slices.Sorted(maps.Keys(f.destinations)))
	case strings.HasPrefix(r.Match, wire.JobPrefix):
		m.fail("match", "jobs cannot be forwarded")
	case len(f.Routes) >= maxEntries:
		m.fail("match", "there are over %d routes", maxEntries)
		return
	}
	// A pattern that matches this one's text, stars included, matches all that this one does.
	if i := slices.IndexFunc(f.Routes, func(earlier forwarder.Route) bool { return wire.Match(earlier.Match, r.Match) }); i >= 0 {
		p.warnings = append(p.warnings, fmt.Sprintf("%s: route %q is never used, because %q comes first", p.place(node), r.Match, f.Routes[i].Match))
	}
	f.Routes = append(f.Routes, r)
}
