package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

func health(in *invocation) error {
	if err := in.parseRemote(); err != nil {
		return err
	}
	h, err := ask(in, http.MethodGet, "health", (*invocation).printHealth)
	if err == nil && !h.Healthy {
		return errReported
	}
	return err
}

func grant(in *invocation) error {
	var body adminapi.Grant
	in.numberFlag("units", func(units int64) { body.Units = units })
	in.StringVar(&body.Reason, "reason", "", "")
	if err := in.parseRemote(ruleParameters...); err != nil {
		return err
	}
	// Marshaling cannot fail on this type.
	in.body, _ = json.Marshal(body)
	_, err := ask(in, http.MethodPost, "grant", printChange(fmt.Sprint(body.Units, " granted")))
	return err
}

// printChange returns what prints the reply to a change, where done says what was done.
func printChange(done string) func(*invocation, adminapi.Change) {
	return func(in *invocation, c adminapi.Change) {
		result := done
		if c.Rule != "" {
			result += " on rule " + c.Rule
		}
		switch {
		case c.Override != nil && c.Cap != nil:
			result = fmt.Sprintf("%s and %s until %s", c.Override.Size(), c.Cap.Size(), c.Override.Ends())
		case c.Override != nil:
			result = fmt.Sprintf("%s until %s", c.Override.Size(), c.Override.Ends())
		case !c.Changed:
			result = "there was no override"
		case len(c.Keys) > 0:
			result += " for that " + strings.Join(c.Keys, " and ") + " only"
		}
		in.printf("%s: %s [%s]\n", c.Name(), result, c.Scope.Label())
		for _, o := range c.Replaced {
			in.printf("Replaced: %s\n", text.Printable(o.Summary()))
		}
		for _, o := range c.Cleared {
			in.printf("Cleared: %s\n", text.Printable(o.Summary()))
		}
		if b := c.Budget; b != nil {
			in.printTable([][]string{{"RULE", "BUDGET", "USED", "NOTES"}, {b.Rule, b.Size(), used(*b), b.Notes()}})
		}
		if c.Warning != "" {
			in.printf("%s\n", c.Warning)
		}
	}
}
