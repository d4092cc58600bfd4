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

const maxSize = 32 << 20

// Load reads and checks a policy file. See [Parse].
func Load(path string) (policy.Config, error) {
	data, err := read(path)
	if err != nil {
		return policy.Config{}, err
	}
	return Parse(path, data)
}

// Parse reads and checks a policy. The error has a line for every mistake, in
// the form "name:line: cause".
func Parse(name string, data []byte) (policy.Config, error) {
	if len(data) > maxSize {
		return policy.Config{}, fmt.Errorf("%s: the file is over the limit of 32 MB", name)
	}
	var d decoder
	var c policy.Config
	if root := d.document(data); root != nil && d.checkAliases(root) {
		c = d.config(root)
		d.locate(root, c.Validate())
	}
	if err := d.err(name); err != nil {
		return policy.Config{}, err
	}
	return c, nil
}

// read stops just past maxSize, which is enough for Parse to refuse the file.
func read(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, maxSize+1))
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
		case bytes.ContainsRune(line, '\u00a0'):
			return fmt.Sprintf(": line %d has a no-break space (U+00A0), which YAML does not take for a space", number)
		}
	}
	switch e.Message {
	case "found character that cannot start any token":
		return ": indent with spaces, not tabs, and quote text that starts with @ or %"
	case "did not find expected alphabetic or numeric character":
		return ": a bare * or & starts an alias or anchor, and a method pattern looks like /package.Service/*"
	}
	return ""
}
