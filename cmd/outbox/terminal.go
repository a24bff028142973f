package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/term"
)

// printable writes as a Go escape whatever in text could steer a terminal, hide or reorder
// other text, or is not UTF-8. The characters in keep stay as they are.
func printable(text, keep string) string {
	var b strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if (unicode.IsPrint(r) && (r != utf8.RuneError || size > 1)) || strings.ContainsRune(keep, r) {
			b.WriteString(text[:size])
		} else {
			quoted := strconv.Quote(text[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return b.String()
}

// shorten cuts text to at most n characters.
func shorten(text string, n int) string {
	if runes := []rune(text); len(runes) > n {
		return string(runes[:n-1]) + "…"
	}
	return text
}

// printJSON also escapes what JSON allows but a terminal would act on, such as C1 controls.
func printJSON[T any](w io.Writer, value T) error {
	var encoded, safe bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(value); err != nil {
		return err
	}
	for _, r := range encoded.String() {
		if r == '\n' || unicode.IsPrint(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	_, err := safe.WriteTo(w)
	return err
}

// printTable aligns rows of any text. An empty cell is a dash, unless it ends its row.
func printTable(w io.Writer, rows [][]string) error {
	var aligned strings.Builder
	table := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		// The cells that end a row stay, since a row without them would end their columns.
		cells := make([]string, len(row))
		for i, cell := range row {
			if cells[i] = printable(cell, ""); cell == "" && strings.Join(row[i:], "") != "" {
				cells[i] = "-"
			}
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	_ = table.Flush() // a Builder takes everything
	for line := range strings.Lines(aligned.String()) {
		if _, err := fmt.Fprintln(w, strings.TrimRight(line, " \n")); err != nil {
			return err
		}
	}
	return nil
}

// withoutEmpty drops the columns with these headings in which no row has anything.
func withoutEmpty(rows [][]string, headings ...string) [][]string {
	for _, heading := range headings {
		column := slices.Index(rows[0], heading)
		if slices.ContainsFunc(rows[1:], func(row []string) bool { return column < len(row) && row[column] != "" }) {
			continue
		}
		for i, row := range rows {
			if column < len(row) {
				rows[i] = slices.Delete(row, column, column+1)
			}
		}
	}
	return rows
}

// timestamp is in UTC, in the form that --from takes.
func timestamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

func decimal[N int | int64](n N) string { return strconv.FormatInt(int64(n), 10) }

func unlessZero[N int | int64](n N) string {
	if n == 0 {
		return ""
	}
	return decimal(n)
}

// age is in whole seconds.
func age(seconds float64) string {
	return time.Duration(seconds * float64(time.Second)).Round(time.Second).String()
}

// counted is a number with its noun, such as "1 message" or "2 messages".
func counted(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return decimal(n) + " " + noun
}

// meter shows a running count on a terminal, and nothing anywhere else.
type meter struct {
	terminal io.Writer
	width    int
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func newMeter(w io.Writer) *meter {
	if isTerminal(w) {
		return &meter{terminal: w}
	}
	return &meter{}
}

func (m *meter) show(n int64) {
	if m.terminal != nil {
		m.width, _ = fmt.Fprintf(m.terminal, "\r%d so far", n)
	}
}

func (m *meter) clear() {
	if m.width > 0 {
		fmt.Fprintf(m.terminal, "\r%*s\r", m.width, "")
		m.width = 0
	}
}
