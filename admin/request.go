package admin

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"reflect"
	"slices"
	"strings"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
)

const maxBody = 16 << 10

// keyParameter is written NAME=VALUE, once for each name. A value may be a user's
// address or an API key, so it goes into no error or log, and no reply that Read access can get.
const keyParameter = "key"

// thisNodeParameter keeps a change of overrides to this node, so that it needs nothing of Redis.
const thisNodeParameter = "this_node"

// A request is one that has been authorized.
type request struct {
	*http.Request
	who   string
	query url.Values
	// call is whom the request is about, and keys has the names of its keys in order. parse and readKeys set them.
	call tenantlimit.Call
	keys []string
}

// parse refuses other parameters than these, since a misspelt one could widen a change.
func (r *request) parse(known []string) *failure {
	for name, values := range r.query {
		switch {
		case !slices.Contains(known, name):
			return badField(name, "is not a parameter of this route")
		case len(values) > 1 && name != keyParameter:
			return badField(name, "is given more than once")
		case (name == "last" || name == keyValuesParameter || name == thisNodeParameter) && values[0] != "true" && values[0] != "false":
			return badField(name, "must be true or false")
		}
	}
	if !slices.Contains(known, "tenant") {
		return nil
	}
	return r.readCall()
}

// readCall does not take an empty tenant for anonymous: it may be a script's unset variable.
func (r *request) readCall() *failure {
	address, err := netip.ParseAddr(r.query.Get("address"))
	c := tenantlimit.Call{Tenant: r.query.Get("tenant"), Method: r.query.Get("method"), Plan: r.query.Get("plan"), Address: address}
	switch anonymous := r.query.Has("anonymous"); {
	case anonymous && (r.query.Get("anonymous") != "true" || r.query.Has("tenant")):
		return badField("anonymous", "must be true, and come without tenant")
	case !anonymous && c.Tenant == "":
		return badField("tenant", "is missing: give a tenant's id, or anonymous=true")
	case r.query.Has("method") && (!strings.HasPrefix(c.Method, "/") || strings.HasSuffix(c.Method, "*")):
		return badField("method", "must be a full name, such as /shop.v1.Search/Query")
	case r.query.Has("address") && err != nil:
		return badField("address", "must be an IP address")
	}
	r.call = c
	return nil
}

func (r *request) readKeys() *failure {
	for _, pair := range r.query[keyParameter] {
		name, value, _ := strings.Cut(pair, "=")
		switch {
		case name == "" || value == "":
			return badField(keyParameter, "must be a name and a value, such as user=ann")
		case r.call.Key(name) != "":
			return badField(keyParameter, "has the same name more than once")
		}
		r.call.SetKey(name, value)
		r.keys = append(r.keys, name)
	}
	slices.Sort(r.keys)
	return nil
}

// checkKeys refuses a key that none of t's budgets has, since a reset of it would
// succeed and forget nothing.
func (r *request) checkKeys(t adminapi.Tenant) *failure {
	known := t.KeyNames()
	for _, name := range r.keys {
		if slices.Contains(known, name) {
			continue
		}
		return badField(keyParameter, fmt.Sprintf("no rule of this tenant has the key %.80q", name)+r.advice(t, known))
	}
	return nil
}

// advice ends the message about a name that t lacks, where known has those that it has.
func (r *request) advice(t adminapi.Tenant, known []string) (advice string) {
	if r.query.Has("method") {
		advice += " for that method"
	}
	if len(known) > 0 {
		advice += ": use " + strings.Join(known, " or ")
	}
	if t.PlanUnknown {
		advice += "; its plan is unknown here, so give that if it has one"
	}
	return advice
}

// decode reads r's body. fields lists the body's fields, for the message about an unknown one.
func decode[T adminapi.SetOverride | adminapi.Grant](r *request, body *T, fields string) *failure {
	decoder := json.NewDecoder(http.MaxBytesReader(nil, r.Body, maxBody))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(body)
	if err == nil {
		if _, err = decoder.Token(); errors.Is(err, io.EOF) {
			return nil
		}
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return &failure{Status: http.StatusRequestEntityTooLarge, Field: "body", Message: "body: is over 16 KB"}
	}
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && e.Field != "" {
		// The path to a field may start with the Go name of the struct that it is embedded in.
		return badField(strings.TrimPrefix(e.Field, "Budget."), "must be "+map[reflect.Kind]string{reflect.Int64: "a whole number", reflect.String: "a string", reflect.Bool: "true or false"}[e.Type.Kind()])
	}
	if name, ok := strings.CutPrefix(fmt.Sprint(err), "json: unknown field "); ok {
		return badField(strings.Trim(name, `"`), "is unknown: use "+fields)
	}
	return badField("body", "must be one JSON object")
}

// A failure is the reply to a request that did not succeed.
type failure = adminapi.Failure

func fail(status int, message string) *failure { return &failure{Status: status, Message: message} }

func badField(field, cause string) *failure {
	return &failure{Status: http.StatusBadRequest, Field: field, Message: field + ": " + cause}
}

func writeJSON[T adminapi.Reply](w http.ResponseWriter, status int, reply T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	// The write fails only if the caller has gone.
	_ = json.NewEncoder(w).Encode(reply)
}
