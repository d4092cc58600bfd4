package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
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

func set(in *invocation) error {
	var body adminapi.SetOverride
	in.Func("limit", "", func(value string) error {
		limit, err := strconv.ParseInt(strings.ReplaceAll(value, "_", ""), 10, 64)
		body.Limit = &limit
		if err != nil {
			return errors.New("write a whole number, like 6000 or 6_000")
		}
		return nil
	})
	in.StringVar(&body.Window, "window", "", "")
	in.BoolVar(&body.Unlimited, "unlimited", false, "")
	in.StringVar(&body.For, "for", "", "")
	in.StringVar(&body.Until, "until", "", "")
	in.StringVar(&body.Reason, "reason", "", "")
	block := in.Bool("block", false, "")
	if err := in.parseRemote("tenant", "rule", "key"); err != nil {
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

// printChange returns what prints the reply to a change, where done says what was done.
func printChange(done string) func(*invocation, adminapi.Change) {
	return func(in *invocation, c adminapi.Change) {
		result := done
		switch {
		case c.Override != nil:
			result = fmt.Sprintf("%s until %s", c.Override.Size(), c.Override.Ends())
		case !c.Changed:
			result = "there was no override"
		case len(c.Keys) > 0:
			result += " for that " + strings.Join(c.Keys, " and ") + " only"
		}
		in.printf("%s: %s [%s]\n", c.Name(), result, c.Scope.Label())
		if c.Warning != "" {
			in.printf("%s\n", c.Warning)
		}
	}
}
