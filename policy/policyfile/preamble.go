package policyfile

import (
	"regexp"
	"slices"
)

// This file adjusts the start of a policy to suit the parser. No line moves.

// version12 matches up to the last digit of a %YAML 1.2 directive, which only
// comments and other directives may come before.
var version12 = regexp.MustCompile(`^\x{FEFF}?(?:[ \t]*(?:[#%][^\r\n]*)?[\r\n])*?%YAML[ \t]+1\.2\b`)

// withoutVersion12 turns a %YAML 1.2 directive into the only one that the parser
// takes. The versions differ in how they type values, and the decoder reads text.
func withoutVersion12(data []byte) []byte {
	end := len(version12.Find(data))
	if end == 0 {
		return data
	}
	return slices.Concat(data[:end-1], []byte("1"), data[end:])
}

// flowDocument matches a policy that opens with a bracket, as JSON does. Its
// group is the lines before that one.
var flowDocument = regexp.MustCompile(`^(\x{FEFF}?(?:(?:--- *| *(?:#[^\r\n\x{85}\x{2028}\x{2029}]*)?)[\r\n])*) *[{\[]`)

// markFlowDocument puts "--- " before an opening bracket. A bracket that starts a
// line could be a key, so the parser would otherwise keep every token until it
// closes, which triples the memory that a JSON file takes.
func markFlowDocument(data []byte) []byte {
	match := flowDocument.FindSubmatch(data)
	if match == nil {
		return data
	}
	return slices.Concat(match[1], []byte("--- "), data[len(match[1]):])
}
