package policyfile

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// This file reads JSON as JSON. The YAML parser refuses some that is valid, such as a
// surrogate pair or a very long key, and takes a few characters for line breaks.

// jsonDocument returns the nodes of a JSON object, or nil if data is anything else.
func (d *decoder) jsonDocument(data []byte) *yaml.Node {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil || !bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) || !utf8.Valid(data) || !json.Valid(data) {
		return nil
	}
	r := jsonReader{decoder: d, data: data, tokens: json.NewDecoder(bytes.NewReader(data)), line: 1}
	r.tokens.UseNumber()
	return r.node()
}

type jsonReader struct {
	*decoder
	data   []byte
	tokens *json.Decoder
	// These say where the latest token ended.
	offset int64
	line   int
}

// next returns a token, and its text with whatever space and punctuation came before it.
func (r *jsonReader) next() (token json.Token, spelling []byte) {
	token, _ = r.tokens.Token() // The document is known to be valid.
	spelling = r.data[r.offset:r.tokens.InputOffset()]
	r.offset = r.tokens.InputOffset()
	r.line += bytes.Count(spelling, []byte("\n"))
	return token, spelling
}

func (r *jsonReader) node() *yaml.Node {
	token, spelling := r.next()
	n := &yaml.Node{Kind: yaml.ScalarNode, Line: r.line}
	switch token := token.(type) {
	case json.Delim:
		n.Kind = yaml.SequenceNode
		if token == '{' {
			n.Kind = yaml.MappingNode
		}
		for r.tokens.More() {
			n.Content = append(n.Content, r.node())
		}
		r.next()
	case string:
		n.Value, n.Tag = token, "!!str"
		// Package json reads half of a pair as U+FFFD, which would silently name another tenant.
		if strings.Contains(token, "\ufffd") && !bytes.ContainsRune(spelling, '\ufffd') && !bytes.Contains(bytes.ToLower(spelling), []byte(`\ufffd`)) {
			r.add(n.Line, `not text: a \u escape is half of a surrogate pair`)
		}
	case nil:
		n.Value, n.Tag = "null", "!!null"
	default:
		n.Value = fmt.Sprint(token)
	}
	return n
}
