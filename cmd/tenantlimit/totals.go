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
	"strconv"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/store"
)

// totals writes nothing until it has the whole list, because a part of a CSV file looks like all of it.
func totals(in *invocation) error {
	last := in.Bool("last", false, "")
	keyValues := in.Bool("key-values", false, "")
	allowIncomplete := in.Bool("allow-incomplete", false, "")
	if err := in.parseRemote("month"); err != nil {
		return err
	}
	in.query.Set("last", fmt.Sprint(*last))
	in.query.Set("key_values", fmt.Sprint(*keyValues))
	in.timeout = adminapi.TotalsTimeout
	list, err := fetch[adminapi.Totals](in, http.MethodGet, "totals")
	switch {
	case err != nil:
		return err
	case list.UsageLost && !*allowIncomplete:
		return fmt.Errorf("the totals are incomplete, so none is written: %s\n"+
			"To write the rows that are left, with those that may be short marked, add --allow-incomplete", list.Error)
	case !list.Complete && !list.UsageLost:
		return fmt.Errorf("the list was cut off, so none of it is written: %s", list.Error)
	}
	in.describeTotals(list, *last)
	if !in.json {
		return writeCSV(in.stdout, in.reply, list.Scope)
	}
	out := bufio.NewWriter(in.stdout)
	for line := range bytes.Lines(in.reply) {
		fmt.Fprint(out, escapeControls(string(line)))
	}
	return out.Flush()
}

// shortRetention is how many months after their own a [store.Ledger] keeps the rows of hours and of split rules.
const shortRetention = 2

// describeTotals tells the reader, on stderr, what to know before using the list.
func (in *invocation) describeTotals(list adminapi.Totals, last bool) {
	say := func(applies bool, line string) {
		if applies {
			fmt.Fprintln(in.stderr, escapeControls(line))
		}
	}
	month, err := adminapi.ParseMonth(in.query.Get("month"))
	old := err == nil && store.MonthOf(time.Now().UTC()).Sub(month) > shortRetention

	say(true, fmt.Sprintf("These totals are for %s.", scopePhrase(list.Scope)))
	say(list.Rows == 0, "There are no rows.")
	say(list.NotFinalRows > 0, fmt.Sprintf(
		"Not final yet: %d of %d rows. Their period is under way, or a node has still to report.", list.NotFinalRows, list.Rows))
	say(list.UsageLost, fmt.Sprintf(
		"Marked incomplete: %d of %d rows, and others may be missing: %s", list.IncompleteRows, list.Rows, list.Error))
	say(old, fmt.Sprintf("Rows of hours and of split rules are kept for only %d months, so a month this old may lack them.", shortRetention))
	say(last, "For billing, use --month: which period is the last depends on when you ask.")
}

// Scripts read columns by position, so a new one goes at the end.
var csvHeading = []string{"tenant", "rule", "part", "start", "end", "used", "reserved", "scope", "unit", "period", "final", "incomplete"}

// writeCSV decodes one row at a time, to save memory. A csv.Writer keeps its first error for the end.
func writeCSV(w io.Writer, reply []byte, scope adminapi.Scope) error {
	rows, out := json.NewDecoder(bytes.NewReader(reply)), csv.NewWriter(w)
	// The rows are the reply's first field, so this skips a brace, a name and a bracket.
	for range 3 {
		_, _ = rows.Token()
	}
	_ = out.Write(csvHeading)
	for rows.More() {
		var t adminapi.Total
		if err := rows.Decode(&t); err != nil {
			return err
		}
		_ = out.Write([]string{
			tenantCell(t.Who), textCell(t.Rule), textCell(cmp.Or(string(t.RawPart), t.Part)),
			t.Start.Format(time.RFC3339), t.End.Format(time.RFC3339),
			strconv.FormatInt(t.Used, 10), strconv.FormatInt(t.Reserved, 10), string(scope),
			textCell(t.Unit), textCell(t.PeriodName), strconv.FormatBool(t.Final), strconv.FormatBool(t.Incomplete),
		})
	}
	out.Flush()
	return out.Error()
}

// tenantCell keeps the calls with no tenant apart from a tenant whose id is their name.
func tenantCell(who adminapi.Who) string {
	if id := who.ID(); id != "" && id != adminapi.AnonymousName {
		return textCell(id)
	}
	return who.Name()
}
