// Package policyfile reads a policy from YAML, and keeps a [policy.Set] up to
// date with the file. docs/policy.md describes the format.
package policyfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"go.yaml.in/yaml/v4"

	"github.com/tenantlimit/tenantlimit/policy"
)

// Load reads and checks a policy file. See [Parse].
func Load(path string) (policy.Config, error) {
	c, _, err := Check(path)
	return c, err
}

// Check is [Load] with options. It also returns warnings about what loads but is
// unlikely to mean what it says, in the form "path:line: warning: cause".
func Check(path string, opts ...Option) (c policy.Config, warnings []string, err error) {
	o := newOptions(opts)
	data, err := read(path, o.maxSize)
	if err != nil {
		return policy.Config{}, nil, err
	}
	return parse(path, data, o.maxSize)
}

// Parse reads and checks a policy. The error has a line for each mistake, up to
// 1,000, in the form "name:line: cause".
// A YAML syntax error ends the search. Booleans may also be yes, no, on or off.
func Parse(name string, data []byte) (policy.Config, error) {
	c, _, err := parse(name, data, defaultMaxSize)
	return c, err
}

func parse(name string, data []byte, maxSize int) (c policy.Config, warnings []string, err error) {
	if err := checkSize(data, maxSize); err != nil {
		return policy.Config{}, nil, fmt.Errorf("%s: %w", name, err)
	}
	d := newDecoder()
	d.root = d.jsonDocument(data)
	if d.root == nil {
		d.root = d.document(markFlowDocument(withoutVersion12(data)))
	}
	if d.root == nil || !d.checkAliases(d.root) {
		return policy.Config{}, nil, d.err(name)
	}
	c = d.config(d.root)
	if d.mistakes.full() {
		return policy.Config{}, nil, d.err(name)
	}
	mistakes := fieldErrors(c)
	d.checkLimitedFlags(mistakes)
	d.locate(mistakes)
	if err := d.err(name); err != nil {
		return policy.Config{}, nil, err
	}
	d.warnOfMeaning(c)
	return c, d.warnings.lines(name, "warning: "), nil
}

// read stops just past maxSize, which is enough for parse to refuse the file.
func read(path string, maxSize int) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, int64(maxSize)+1))
}

// document returns the top node of the one document in data.
func (d *decoder) document(data []byte) (root *yaml.Node) {
	stream := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var doc yaml.Node
		switch err := stream.Decode(&doc); {
		case errors.Is(err, io.EOF):
			if root == nil {
				d.add(1, "the file is empty: a policy needs at least a default limit and window")
			}
			return root
		case err != nil:
			d.syntax(data, err)
			return nil
		case len(doc.Content) == 0 || isNull(doc.Content[0]):
		case root != nil:
			d.add(doc.Content[0].Line, "a second YAML document starts here: a policy is one document")
			return nil
		default:
			root = doc.Content[0]
		}
	}
}

func (d *decoder) syntax(data []byte, err error) {
	e, ok := errors.AsType[*yaml.LoadError](err)
	switch {
	case !ok:
		d.add(1, err.Error())
	case e.Stage == yaml.ReaderStage:
		line := 1 + bytes.Count(data[:min(e.Mark.Index, len(data))], []byte("\n"))
		d.add(line, "not text: "+e.Message+": save the file as UTF-8")
	case e.ContextMsg != "" && e.ContextMark.Line != e.Mark.Line:
		d.add(e.Mark.Line, fmt.Sprintf("not YAML: %s, %s from line %d%s", e.Message, e.ContextMsg, e.ContextMark.Line, advice(data, e)))
	default:
		d.add(e.Mark.Line, "not YAML: "+e.Message+advice(data, e))
	}
}

// advice names the likely cause of a syntax error, where the parser's words do not.
func advice(data []byte, e *yaml.LoadError) string {
	number := 0
	// The parser may fail well after the cause, so earlier lines are searched too.
	for line := range bytes.Lines(data) {
		number++
		if number > e.Mark.Line {
			break
		}
		line, _, _ = bytes.Cut(line, []byte("#"))
		switch {
		case bytes.HasPrefix(line, []byte("```")):
			return ": remove the ``` lines around the policy"
		case bytes.HasPrefix(bytes.TrimSpace(line), []byte("//")):
			return fmt.Sprintf(": line %d starts with //, but a comment starts with #", number)
		case bytes.ContainsRune(line, '\u00a0'):
			return fmt.Sprintf(": line %d has a no-break space (U+00A0), which YAML does not take for a space", number)
		}
	}
	switch e.Message {
	case "found incompatible YAML document":
		return ": remove the %YAML line"
	case "found character that cannot start any token":
		return ": indent with spaces, not tabs, and quote text that starts with @ or %"
	case "found invalid Unicode character escape code":
		return ": a surrogate pair is read only if the whole file is valid JSON, so look for a stray comma, comment or NaN"
	case "did not find expected alphabetic or numeric character":
		return ": a bare * or & starts an alias or anchor, and a method pattern looks like /package.Service/*"
	}
	return ""
}
