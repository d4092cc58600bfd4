package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tenantlimit/tenantlimit/internal/text"
)

// A FieldError is one mistake in a policy. Validation reports up to 1,000
// mistakes, as FieldErrors joined with [errors.Join].
type FieldError struct {
	_ struct{}

	// Path leads to the field by the names that the policy file uses, such as
	// {"tenants", "acme", "rules", "0", "limit"}.
	Path   []string
	Reason string
}

func (e *FieldError) Error() string {
	if len(e.Path) == 0 {
		return "budget " + e.Reason
	}
	steps := make([]string, len(e.Path))
	for i, step := range e.Path {
		steps[i] = text.Printable(text.Label(step))
	}
	return strings.Join(steps, ".") + ": " + e.Reason
}

// A path is a FieldError's Path, last step first.
type path struct {
	parent *path
	step   string
}

// top is the path with no steps.
var top *path

func (p *path) to(step string) *path { return &path{p, step} }

// maxProblems bounds the memory that a policy full of mistakes can take.
const maxProblems = 1000

type problems []*FieldError

func (ps *problems) add(at *path, format string, args ...any) {
	if len(*ps) == maxProblems {
		return
	}
	e := &FieldError{Reason: fmt.Sprintf(format, args...)}
	for ; at != nil; at = at.parent {
		e.Path = append(e.Path, at.step)
	}
	slices.Reverse(e.Path)
	*ps = append(*ps, e)
}

// err joins the problems in an order that does not depend on map iteration.
func (ps problems) err() error {
	slices.SortStableFunc(ps, func(a, b *FieldError) int { return slices.Compare(a.Path, b.Path) })
	errs := make([]error, len(ps))
	for i, e := range ps {
		errs[i] = e
	}
	return errors.Join(errs...)
}
