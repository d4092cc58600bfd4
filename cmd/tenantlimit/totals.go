package main

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

// totals writes nothing until it has the whole list, because a part of a CSV file looks like all of it.
func totals(in *invocation) error {
	last, keyValues := in.Bool("last", false, ""), in.Bool("key-values", false, "")
	if err := in.parseRemote(); err != nil {
		return err
	}
	in.query.Set("last", fmt.Sprint(*last))
	in.query.Set("key_values", fmt.Sprint(*keyValues))
	in.timeout = adminapi.TotalsTimeout
	list, err := fetch[adminapi.Totals](in, http.MethodGet, "totals")
	if err != nil {
		return err
	}
	if !list.Complete {
		return fmt.Errorf("the list was cut off, so none of it is written: %s", list.Error)
	}
	fmt.Fprintf(in.stderr, "These totals are for %s.\n", scopePhrase(list.Scope))
	if !in.json {
		return writeCSV(in.stdout, in.reply, list.Scope)
	}
	out := bufio.NewWriter(in.stdout)
	for line := range bytes.Lines(in.reply) {
		fmt.Fprint(out, escapeControls(string(line)))
	}
	return out.Flush()
}

// writeCSV decodes one row at a time, to save memory. A csv.Writer keeps its first error for the end.
func writeCSV(w io.Writer, reply []byte, scope adminapi.Scope) error {
	rows, out := json.NewDecoder(bytes.NewReader(reply)), csv.NewWriter(w)
	// The rows are the reply's first field, so this skips a brace, a name and a bracket.
	for range 3 {
		_, _ = rows.Token()
	}
	_ = out.Write([]string{"tenant", "rule", "part", "start", "end", "used", "reserved", "scope"})
	for rows.More() {
		var t adminapi.Total
		if err := rows.Decode(&t); err != nil {
			return err
		}
		_ = out.Write([]string{
			textCell(t.Name()), textCell(t.Rule), textCell(text.Printable(cmp.Or(string(t.RawPart), t.Part))),
			t.Start.Format(time.RFC3339), t.End.Format(time.RFC3339), fmt.Sprint(t.Used), fmt.Sprint(t.Reserved), string(scope),
		})
	}
	out.Flush()
	return out.Error()
}

// notText matches what a spreadsheet may take for a formula, a number, a truth value or a date.
var notText = regexp.MustCompile(`(?i)^([^\pL/]|(true|false)$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\pL*[-/., ]*\d)`)

// textCell keeps a printable string as text. It escapes semicolons, which part cells in some locales.
func textCell(s string) string {
	s = strings.ReplaceAll(s, ";", `\x3b`)
	if notText.MatchString(s) {
		return "'" + s
	}
	return s
}
