package main

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// textCell returns a CSV cell that a spreadsheet shows as s. Most values need nothing.
// One that the spreadsheet would change or run gets a leading apostrophe. One that cannot be
// read as it is goes in quotes, with Go's escapes. No two values have the same cell.
func textCell(s string) string {
	switch {
	case needsQuotes(s):
		return strings.ReplaceAll(strconv.Quote(s), ";", `\x3b`)
	case exactInteger.MatchString(s):
		return s
	case strings.HasPrefix(s, "'") || formula.MatchString(s) || isConverted(s):
		return "'" + s
	}
	return s
}

// isConverted reports whether a spreadsheet would take s for something other than text.
func isConverted(s string) bool {
	if strings.ContainsFunc(s, unicode.IsDigit) && numeric.MatchString(s) {
		return true
	}
	return constant.MatchString(s)
}

func needsQuotes(s string) bool {
	unprintable := !utf8.ValidString(s) || strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) })
	looksQuoted := strings.HasPrefix(s, `"`)
	return unprintable || looksQuoted || s != strings.TrimSpace(s) || formulaAfterSemicolon.MatchString(s)
}

// The forms that spreadsheets give a meaning to. They cover the common locales, since the reader's is unknown.
const (
	formulaStart = `[-+=@－＋＝＠−]`

	grouped  = `\d{1,3}([.,' ]\d{3})+([.,]\d*)?`
	decimal  = `(\d+[.,]?\d*|[.,]\d+|` + grouped + `)( ?e ?[-+]?\d+\.?)?`
	amount   = `[-+(\p{Sc} ]*` + decimal + `[-+)%\p{Sc} ]*`
	fraction = `\d+ \d+/\d+`

	clock = `(\d+ )?\d+[-+ ]*:[\d:. ]*(,\d+)?([-+ ]*([ap]m?)?|z|[-+]\d\d:?\d\d)|\.?\d[\d.]*[-+ ]*[ap]m|\d{1,2} [ap]`

	monthName = `(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|nov(ember)?|dec(ember)?)`
	dayName   = `(mon|tue|wed|thu|fri|sat|sun)[a-z]*`
	gap       = `[-/., ]*`
	dayFirst  = `\d{1,2}[-/.]\d{1,2}([-/.]\d{0,4})?|\d{1,2}[-/.]\d{4}`
	yearFirst = `\d{4}[-/.]\d{1,2}|\d{3,5}[-/.]\d{1,2}[-/.]\d{1,2}`
	namedDate = `\d{1,4}` + gap + monthName + `(` + gap + `\d{1,4})?|` + monthName + gap + `\d{1,4}([-/., ]+\d{1,4})?`
	date      = `(` + dayName + `,? )?(` + dayFirst + `|` + yearFirst + `|` + namedDate + `)` + gap + `(` + dayName + `)?([t ](` + clock + `))?`

	truth      = `true|false|wahr|falsch|vrai|faux|verdadero|verdadeiro|vero|falso|waar|onwaar`
	errorValue = `#(n/a|name\?|(null|div/0|value|ref|num|spill|calc)!)`
)

var (
	// A spreadsheet reads these as numbers, but keeps every digit.
	exactInteger = regexp.MustCompile(`^(0|[1-9]\d{0,14})$`)

	formula = regexp.MustCompile(`^` + formulaStart)
	// In some locales a semicolon starts a new cell.
	formulaAfterSemicolon = regexp.MustCompile(`;[ "]*` + formulaStart)

	numeric  = wholeValue(amount, fraction, clock, date)
	constant = wholeValue(truth, errorValue)
)

// wholeValue matches a value that has one of the forms, in any case and with the digits of any script.
func wholeValue(forms ...string) *regexp.Regexp {
	pattern := `(?i)^(` + strings.Join(forms, "|") + `)$`
	return regexp.MustCompile(strings.ReplaceAll(pattern, `\d`, `\p{Nd}`))
}
