package main

import (
	"encoding/json"
	"net/http"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
)

// parseOverride parses a command line that says which override is meant.
func (in *invocation) parseOverride() error {
	thisNode := in.Bool("this-node", false, "")
	err := in.parseRemote("tenant", "rule", "key")
	if *thisNode {
		in.query.Set("this_node", "true")
	}
	return err
}

func set(in *invocation) error {
	var body adminapi.SetOverride
	in.numberFlag("limit", func(limit int64) { body.Limit = &limit })
	in.numberFlag("concurrency", func(calls int64) { body.Concurrency = &calls })
	in.StringVar(&body.Window, "window", "", "")
	in.BoolVar(&body.Unlimited, "unlimited", false, "")
	in.StringVar(&body.For, "for", "", "")
	in.StringVar(&body.Until, "until", "", "")
	in.StringVar(&body.Reason, "reason", "", "")
	block := in.Bool("block", false, "")
	if err := in.parseOverride(); err != nil {
		return err
	}
	if *block && body.Limit != nil {
		return usageError("--block is --limit 0: give one of them")
	} else if *block {
		body.Limit = new(int64(0))
	}

	// Marshaling cannot fail on this type.
	in.body, _ = json.Marshal(body)
	_, err := ask(in, http.MethodPut, "override", printChange("override set"))
	return err
}

func clearOverride(in *invocation) error {
	if err := in.parseOverride(); err != nil {
		return err
	}
	_, err := ask(in, http.MethodDelete, "override", printChange("override cleared"))
	return err
}

func (in *invocation) printOverrides(all adminapi.Overrides) {
	if len(all.Overrides) > 0 {
		rows := [][]string{{"TENANT", "OVERRIDE", "ENDS", "BY", "REASON"}}
		for _, o := range all.Overrides {
			rows = append(rows, []string{o.Name(), o.Size(), o.Ends(), o.By, o.Reason})
		}
		in.printTable(rows)
		in.printf("\n")
	}
	inScope, own := all.Counts()
	in.printf("%d in force, for %s.\n", inScope, scopePhrase(all.Scope))
	if own > 0 {
		in.printf("%d for this node only, in place of any that the fleet has for the same budget or cap.\n", own)
	}
}
