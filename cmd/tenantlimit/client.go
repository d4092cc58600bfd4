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
	"time"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
)

// maxReply has room for a full shadow list of the longest ids, with every byte escaped.
const maxReply = 512 << 20

// A redirect would turn a change into a GET, or take the token elsewhere.
var httpClient = &http.Client{
	Timeout:       30 * time.Second,
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// A remote is a command that asks a server.
type remote struct {
	*invocation
	base  string
	query url.Values
	body  []byte
}

// newRemote takes flags that go to the server as parameters of the same names.
func newRemote(in *invocation, parameters ...string) *remote {
	r := &remote{invocation: in, query: url.Values{}}
	in.StringVar(&r.base, "url", in.env("TENANTLIMIT_URL"), "")
	for _, name := range parameters {
		in.Func(name, "", func(value string) error {
			r.query.Set(name, value)
			return nil
		})
	}
	return r
}

// parseCall parses a command line that names a tenant, and perhaps some of its counters.
func parseCall(in *invocation) (*remote, error) {
	r := newRemote(in, "method", "address", "plan")
	in.Func("key", "", func(pair string) error {
		r.query.Add("key", pair)
		return nil
	})
	return r, r.parseTenant()
}

// parseTenant parses a command line whose one argument is a tenant.
func (r *remote) parseTenant() error {
	args, err := r.arguments("TENANT")
	if err == nil {
		r.setTenant(args[0])
	}
	return err
}

func (r *remote) setTenant(id string) {
	if id == "" {
		r.query.Set("anonymous", "true")
	} else {
		r.query.Set("tenant", id)
	}
}

// ask makes the request, and shows the reply as JSON or for people.
func ask[T adminapi.Reply](r *remote, method, route string, forPeople func(T)) (T, error) {
	reply, err := fetch[T](r, method, route)
	if err == nil {
		show(r.invocation, reply, func() { forPeople(reply) })
	}
	return reply, err
}

func fetch[T adminapi.Reply](r *remote, method, route string) (reply T, err error) {
	target, err := url.Parse(r.base)
	if err != nil || target.Host == "" || target.Scheme != "http" && target.Scheme != "https" {
		return reply, usageError("set TENANTLIMIT_URL or --url to where the admin handler is, such as http://127.0.0.1:8081/")
	}
	target = target.JoinPath(route)
	target.RawQuery = r.query.Encode()
	req, err := http.NewRequestWithContext(r.ctx, method, target.String(), bytes.NewReader(r.body))
	if err != nil {
		return reply, err
	}
	req.Header.Set("Content-Type", "application/json")
	if token := strings.TrimSpace(r.env("TENANTLIMIT_TOKEN")); token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	// Errors leave out the query, since it may hold a key's value.
	target.RawQuery = ""
	resp, err := httpClient.Do(req)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		failed.URL = target.Redacted()
	}
	if err != nil {
		return reply, err
	}
	defer resp.Body.Close()

	decoder := json.NewDecoder(io.LimitReader(resp.Body, maxReply))
	notAdmin := fmt.Sprintf("%s answered %s, but not as the admin handler does", target.Redacted(), resp.Status)
	if resp.StatusCode != http.StatusOK {
		var failure adminapi.Failure
		if decoder.Decode(&failure) == nil && resp.StatusCode == http.StatusUnauthorized {
			failure.Message += ": check TENANTLIMIT_TOKEN"
		}
		return reply, errors.New(cmp.Or(failure.Message, notAdmin))
	}
	if decoder.Decode(&reply) != nil {
		return reply, errors.New(notAdmin)
	}
	return reply, nil
}
