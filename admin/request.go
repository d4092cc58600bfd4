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

// A request is one that has been authorized.
type request struct {
	*http.Request
	who   string
	query url.Values
	// body is the request's, cut off at maxBody.
	body io.Reader
	// keys has the names of the request's keys in order, once call has read them.
	keys []string
}

// only refuses other parameters, since a misspelt one could widen a change.
func (r *request) only(known []string) error {
	for name, values := range r.query {
		switch {
		case !slices.Contains(known, name):
			return badField(name, "is not a parameter of this route")
		case len(values) > 1 && name != keyParameter:
			return badField(name, "is given more than once")
		}
	}
	return nil
}

// call reads whom the request is about. An empty tenant is not anonymous: it may
// be a script's unset variable.
func (r *request) call() (c tenantlimit.Call, err error) {
	c.Tenant, c.Method, c.Plan = r.query.Get("tenant"), r.query.Get("method"), r.query.Get("plan")
	switch anonymous := r.query.Has("anonymous"); {
	case anonymous && (r.query.Get("anonymous") != "true" || r.query.Has("tenant")):
		return c, badField("anonymous", "must be true, and come without tenant")
	case !anonymous && c.Tenant == "":
		return c, badField("tenant", "is missing: give a tenant's id, or anonymous=true")
	case r.query.Has("method") && (!strings.HasPrefix(c.Method, "/") || strings.HasSuffix(c.Method, "*")):
		return c, badField("method", "must be a full name, such as /shop.v1.Search/Query")
	}
	if r.query.Has("address") {
		c.Address, err = netip.ParseAddr(r.query.Get("address"))
		if err != nil {
			return c, badField("address", "must be an IP address")
		}
	}
	err = r.readKeys(&c)
	return c, err
}

func (r *request) decode(body *adminapi.SetOverride) error {
	decoder := json.NewDecoder(r.body)
	decoder.DisallowUnknownFields()
	err := decoder.Decode(body)
	if err == nil {
		if _, err = decoder.Token(); errors.Is(err, io.EOF) {
			return nil
		}
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return &failure{http.StatusRequestEntityTooLarge, adminapi.Failure{Field: "body", Message: "body: is over 16 KB"}}
	}
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && e.Field != "" {
		// The path to a field may start with the Go name of the struct that it is embedded in.
		return badField(strings.TrimPrefix(e.Field, "Budget."), "must be "+map[reflect.Kind]string{reflect.Int64: "a whole number", reflect.String: "a string", reflect.Bool: "true or false"}[e.Type.Kind()])
	}
	if name, ok := strings.CutPrefix(fmt.Sprint(err), "json: unknown field "); ok {
		return badField(strings.Trim(name, `"`), "is unknown: use limit, window, unlimited, reason, and for or until")
	}
	return badField("body", "must be one JSON object")
}

// A failure is an error that knows its reply.
type failure struct {
	status int
	adminapi.Failure
}

func (f *failure) Error() string { return f.Message }

func fail(status int, message string) error {
	return &failure{status, adminapi.Failure{Message: message}}
}

func badField(field, cause string) error {
	return &failure{http.StatusBadRequest, adminapi.Failure{Field: field, Message: field + ": " + cause}}
}

// writeFailure takes any other error for that of a store.
func writeFailure(w http.ResponseWriter, err error) {
	f, ok := errors.AsType[*failure](err)
	if !ok {
		f = &failure{http.StatusServiceUnavailable, adminapi.Failure{Message: err.Error()}}
	}
	writeJSON(w, f.status, f.Failure)
}

func writeJSON[T adminapi.Reply](w http.ResponseWriter, status int, reply T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	// The write fails only if the caller has gone.
	_ = json.NewEncoder(w).Encode(reply)
}
