package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
)

// maxReply has room for about ten million totals.
const maxReply = 2 << 30

// parseRemote parses the command line of a command that asks a server. Each parameter
// is a flag that goes to the server under the same name, but for "tenant", which is the one argument.
func (in *invocation) parseRemote(parameters ...string) error {
	in.StringVar(&in.base, "url", in.env("TENANTLIMIT_URL"), "")
	var names []string
	for _, name := range parameters {
		if name == "tenant" {
			names = []string{"TENANT"}
			continue
		}
		in.Func(name, "", func(value string) error {
			if name != "key" {
				in.query.Del(name)
			}
			in.query.Add(name, value)
			return nil
		})
	}
	args, err := in.arguments(names...)
	if len(args) > 0 {
		in.setTenant(args[0])
	}
	return err
}

func (in *invocation) setTenant(id string) {
	if id == "" {
		in.query.Set("anonymous", "true")
	} else {
		in.query.Set("tenant", id)
	}
}

// ask makes the request, and shows the reply as JSON or for people.
func ask[T adminapi.Reply](in *invocation, method, route string, forPeople func(*invocation, T)) (T, error) {
	reply, err := fetch[T](in, method, route)
	if err == nil {
		show(in, reply, func() { forPeople(in, reply) })
	}
	return reply, err
}

// request returns a command that only makes one request, and shows the reply.
func request[T adminapi.Reply](method, route string, forPeople func(*invocation, T), parameters ...string) command {
	return func(in *invocation) error {
		err := in.parseRemote(parameters...)
		if err == nil {
			_, err = ask(in, method, route, forPeople)
		}
		return err
	}
}

func fetch[T adminapi.Reply](in *invocation, method, route string) (reply T, err error) {
	target, err := url.Parse(in.base)
	if err != nil || target.Host == "" || target.Scheme != "http" && target.Scheme != "https" {
		return reply, usageError("set TENANTLIMIT_URL or --url to where the admin handler is, such as http://127.0.0.1:8081/")
	}
	target = target.JoinPath(route)
	target.RawQuery = in.query.Encode()
	req, err := http.NewRequestWithContext(in.ctx, method, target.String(), bytes.NewReader(in.body))
	if err != nil {
		return reply, err
	}
	req.Header.Set("Content-Type", "application/json")
	if token := strings.TrimSpace(in.env("TENANTLIMIT_TOKEN")); token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	// Errors leave out the query, since it may hold a key's value.
	target.RawQuery = ""
	// A redirect would turn a change into a GET, or take the token elsewhere.
	client := http.Client{Timeout: in.timeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	resp, err := client.Do(req)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		failed.URL = target.Redacted()
	}
	if err != nil {
		return reply, err
	}
	defer resp.Body.Close()

	in.reply, err = io.ReadAll(io.LimitReader(resp.Body, maxReply))
	if err != nil {
		return reply, fmt.Errorf("the reply was cut off: %w", err)
	}
	notAdmin := fmt.Sprintf("%s answered %s, but not as the admin handler does", target.Redacted(), resp.Status)
	if resp.StatusCode != http.StatusOK {
		var failure adminapi.Failure
		if json.Unmarshal(in.reply, &failure) == nil && resp.StatusCode == http.StatusUnauthorized {
			failure.Message += ": check TENANTLIMIT_TOKEN"
		}
		return reply, errors.New(cmp.Or(failure.Message, notAdmin))
	}
	if json.Unmarshal(in.reply, &reply) != nil {
		return reply, errors.New(notAdmin)
	}
	return reply, nil
}
