package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/watermill-outbox/outbox/sqlimport"
)

func TestImportUsage(t *testing.T) {
	t.Parallel()
	for want, args := range map[string][]string{
		"say where to import from": {"import"},
		`unknown command "river"`:  {"import", "river"},
		`"topic" not set`:          {"import", "watermill-sql"},
		"none of the others":       {"import", "watermill-sql", "--topic", "t", "--key-field", "a", "--key-metadata", "b"},
	} {
		got := invoke(t, args...)
		assert.Equal(t, exitUsage, got.code, args)
		assert.Contains(t, got.stderr, want)
	}
}

func TestImportKeysOnlyFromStringsAndNumbers(t *testing.T) {
	t.Parallel()
	for payload, want := range map[string]string{
		`{"id": "é\n"}`: "é\n", `{"id": 1.50}`: "1.50", `{"id": null}`: "", `{"id": {}}`: "", `{"id": true}`: "", `{"ID": 1}`: "", `[1]`: "", "\xff": "",
	} {
		assert.Equal(t, want, jsonField([]byte(payload), "id"), payload)
	}
}

func TestImportExplainsALongWaitOnce(t *testing.T) {
	t.Parallel()
	var notes strings.Builder
	progress := importProgress{notes: &notes, meter: newMeter(&notes)}
	progress.show(sqlimport.Progress{Total: 1, Waiting: true})
	assert.NotContains(t, notes.String(), "Waiting")
	progress.waitingSince = progress.waitingSince.Add(-time.Minute)
	progress.show(sqlimport.Progress{Total: 1, Waiting: true})
	progress.show(sqlimport.Progress{Total: 1, Waiting: true})
	assert.Equal(t, 1, strings.Count(notes.String(), "Waiting for a transaction"))
}
