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
	r := newRemote(in)
	if _, err := in.arguments(); err != nil {
		return err
	}
	h, err := ask(r, http.MethodGet, "health", in.printHealth)
	if err == nil && !h.Healthy {
		return errReported
	}
	return err
}

func top(in *invocation) error {
	r := newRemote(in, "by", "n")
	_, err := in.arguments()
	if err == nil {
		_, err = ask(r, http.MethodGet, "top", in.printTop)
	}
	return err
}

func overrides(in *invocation) error {
	r := newRemote(in)
	_, err := in.arguments()
	if err == nil {
		_, err = ask(r, http.MethodGet, "overrides", in.printOverrides)
	}
	return err
}

func get(in *invocation) error {
	r, err := parseCall(in)
	if err == nil {
		_, err = ask(r, http.MethodGet, "tenant", func(t adminapi.Tenant) { in.printTenant(t) })
	}
	return err
}

func set(in *invocation) error {
	r := newRemote(in)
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
	if err := r.parseTenant(); err != nil {
		return err
	}
	if *block && body.Limit != nil {
		return usageError("--block is --limit 0: give one of them")
	} else if *block {
		body.Limit = new(int64(0))
	}

	var err error
	r.body, err = json.Marshal(body)
	if err != nil {
		return err
	}
	return r.change(http.MethodPut, "override", func(c adminapi.Change) string {
		if c.Override == nil {
			return "override set"
		}
		return fmt.Sprintf("%s until %s", c.Override.Size(), c.Override.Ends())
	})
}

func clearOverride(in *invocation) error {
	r := newRemote(in)
	if err := r.parseTenant(); err != nil {
		return err
	}
	return r.change(http.MethodDelete, "override", func(c adminapi.Change) string {
		if !c.Changed {
			return "there was no override"
		}
		return "override cleared"
	})
}

func reset(in *invocation) error {
	r, err := parseCall(in)
	if err != nil {
		return err
	}
	return r.change(http.MethodPost, "reset", func(c adminapi.Change) string {
		if len(c.Keys) > 0 {
			return "usage reset for that " + strings.Join(c.Keys, " and ") + " only"
		}
		return "usage reset"
	})
}

func (r *remote) change(method, route string, describe func(adminapi.Change) string) error {
	_, err := ask(r, method, route, func(c adminapi.Change) {
		r.printf("%s: %s [%s]\n", c.Name(), describe(c), c.Scope.Label())
		if c.Warning != "" {
			r.printf("%s\n", c.Warning)
		}
	})
	return err
}
