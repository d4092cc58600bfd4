package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tenantlimit/tenantlimit/policy/policyfile"
)

// A verdict is what check prints with --json.
type verdict struct {
	Valid    bool     `json:"valid"`
	Mistakes []string `json:"mistakes"`
	Warnings []string `json:"warnings"`
}

func check(in *invocation) error {
	args, err := in.arguments("FILE")
	if err != nil {
		return err
	}
	c, warnings, err := policyfile.Check(args[0])
	v := verdict{Valid: err == nil, Mistakes: []string{}, Warnings: append([]string{}, warnings...)}
	if err != nil {
		v.Mistakes = strings.Split(err.Error(), "\n")
	}
	show(in, v, func() {
		for _, line := range slices.Concat(v.Mistakes, v.Warnings) {
			fmt.Fprintln(in.stderr, escapeControls(line))
		}
		if v.Valid {
			in.printf("%s is valid (plans: %d, tenants: %d)\n", args[0], len(c.Plans), len(c.Tenants))
		}
	})
	if !v.Valid {
		return errReported
	}
	return nil
}
