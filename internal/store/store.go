// Package store holds the queries of publishers and workers. The functions that they call,
// with the invariants that those keep, are in schema/current.
package store

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"
)

// DefaultSchema is the PostgreSQL schema of an installation that names none.
const DefaultSchema = "outbox"

// Version is the number of the last migration that this code needs.
const Version = 2

// The name goes into function bodies and string literals, so it is kept plain. Its
// length leaves room for the prefix of the notification channel.
var schemaName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,48}$`)

// Store is one installation: a PostgreSQL schema. It holds no connection.
type Store struct {
	name     string
	replacer *strings.Replacer
	rendered sync.Map // query text to its rendering
}

// New returns the store in the named schema, or in DefaultSchema for "".
func New(schema string) (*Store, error) {
	if schema == "" {
		schema = DefaultSchema
	}
	if !schemaName.MatchString(schema) {
		return nil, fmt.Errorf("schema name %q must be 1 to 48 ASCII letters, digits, underscores or hyphens", schema)
	}
	return &Store{
		name:     schema,
		replacer: strings.NewReplacer("@schema@", pgx.Identifier{schema}.Sanitize(), "@name@", schema),
	}, nil
}

// Name is the schema's name.
func (s *Store) Name() string { return s.name }

// Channel is where the installation's wake-ups are sent. The payload is a topic.
func (s *Store) Channel() string { return "outbox:" + s.name }

// Render replaces @schema@ with the quoted schema, and @name@ with its bare name.
func (s *Store) Render(text string) string { return s.replacer.Replace(text) }

// sql renders a constant query, once.
func (s *Store) sql(query string) string {
	cached, ok := s.rendered.Load(query)
	if !ok {
		cached, _ = s.rendered.LoadOrStore(query, s.Render(query))
	}
	text, _ := cached.(string)
	return text
}

// SQLSTATE codes, PostgreSQL's and those that the migrations raise.
const (
	codeNoSchema      = "3F000"
	codeNoTable       = "42P01"
	codeNoFunction    = "42883"
	codeNoLetter      = "22P05"
	codeCancelled     = "57014"
	codeSerialization = "40001"
	codeJobCancelled  = "OB006"
	codeMoved         = "OB001"
	codeLeaseLost     = "OB004"
)

// SQLState returns the SQLSTATE of an error from any driver, or "".
func SQLState(err error) string {
	var coded interface{ SQLState() string }
	if errors.As(err, &coded) {
		return coded.SQLState()
	}
	var fields interface{ Field(byte) string } // Bun's pgdriver
	if errors.As(err, &fields) {
		return fields.Field('C')
	}
	return ""
}

// IsCutOff reports whether the server cancelled a statement.
func IsCutOff(err error) bool { return SQLState(err) == codeCancelled }

// IsTimeout reports whether a statement ran out of the server's time or the client's.
func IsTimeout(err error) bool { return IsCutOff(err) || errors.Is(err, context.DeadlineExceeded) }

func isMissing(err error) bool {
	code := SQLState(err)
	return code == codeNoSchema || code == codeNoTable || code == codeNoFunction
}

const remedy = `run schema.Migrate or "outbox migrate"`

// Explain adds the remedy to an error caused by a missing or old schema, or by the session's encoding.
func (s *Store) Explain(err error) error {
	if IsReadOnly(err) {
		return fmt.Errorf("the server is read-only, as a standby is (in a URL of several hosts, set target_session_attrs=read-write): %w", err)
	}
	if isMissing(err) {
		return fmt.Errorf("schema %q is missing or too old: %s: %w", s.name, remedy, err)
	}
	if SQLState(err) == codeNoLetter {
		return fmt.Errorf("the connection must use UTF-8: add client_encoding=UTF8 to the database URL: %w", err)
	}
	return err
}
