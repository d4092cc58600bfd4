package main

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf16"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
)

// escapeControls escapes what a terminal could act on, apart from newlines. It uses JSON's
// escapes, so JSON keeps its meaning.
func escapeControls(s string) string {
	var b strings.Builder
	for _, r := range s {
		if r == '\n' || strconv.IsPrint(r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String()
}

func (in *invocation) printf(format string, args ...any) {
	fmt.Fprint(in.stdout, escapeControls(fmt.Sprintf(format, args...)))
}

func show[T adminapi.Reply | verdict | explanation](in *invocation, value T, forPeople func()) {
	if !in.json {
		forPeople()
		return
	}
	// Marshaling cannot fail on these types.
	encoded, _ := json.MarshalIndent(value, "", "  ")
	in.printf("%s\n", encoded)
}

// printTable leaves no space at the end of a line.
func (in *invocation) printTable(rows [][]string) {
	var table strings.Builder
	w := tabwriter.NewWriter(&table, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			fmt.Fprint(w, strings.ReplaceAll(escapeControls(cell), "\n", " "), "\t")
		}
		fmt.Fprintln(w)
	}
	// A write to memory cannot fail.
	_ = w.Flush()
	for line := range strings.Lines(table.String()) {
		in.printf("%s\n", strings.TrimRight(line, " \n"))
	}
}
