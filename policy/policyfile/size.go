package policyfile

import "fmt"

const defaultMaxSize = 32 << 20

// The parser builds the whole tree before any of it can be checked, at 170 bytes
// a node, and a node can be a single byte of the file. So the size limit also
// allows only one entry for each bytesPerEntry, or minEntries if that is more.
const (
	bytesPerEntry = 8
	minEntries    = 100_000
)

func checkSize(data []byte, maxSize int) error {
	maxEntries := max(maxSize/bytesPerEntry, minEntries)
	switch {
	case maxSize < 1 || maxSize > defaultMaxSize:
		return fmt.Errorf("WithMaxSize(%d) is out of range: the limit runs from 1 byte to 32 MB", maxSize)
	case len(data) > maxSize && maxSize%(1<<20) == 0:
		return fmt.Errorf("the file is over the limit of %d MB", maxSize>>20)
	case len(data) > maxSize:
		return fmt.Errorf("the file is over the limit of %d bytes", maxSize)
	case countEntries(data) > maxEntries:
		return fmt.Errorf("the file has over %d keys and list items, which would take too much memory to load", maxEntries)
	}
	return nil
}

// countEntries estimates the keys and list items in YAML without parsing it. An
// entry starts with a line, or after a comma, an opening bracket, or a lone dash
// or question mark. Comments are skipped, and punctuation in quotes counts too.
func countEntries(data []byte) (entries int) {
	inEntry, inComment := false, false
	previous := byte('\n')
	for _, b := range data {
		switch {
		case b == '\n' || b == '\r':
			inEntry, inComment = false, false
		case inComment:
			// A quote may show that the # was part of a string.
			inComment = b != '"' && b != '\''
		case b == '#' && previous <= ' ':
			inComment = true
		case b == ',':
			inEntry = false
		case b == '[' || b == '{':
			if !inEntry {
				entries++
			}
			inEntry = false
		case b == ' ' || b == '\t':
			inEntry = inEntry && previous != '-' && previous != '?'
		case !inEntry && b != ']' && b != '}':
			entries++
			inEntry = true
		}
		previous = b
	}
	return entries
}
