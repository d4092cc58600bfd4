package admin

import (
	"bytes"
	_ "embed"
	"html/template"
	"net/http"
	"net/url"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

//go:embed page.html
var pageHTML string

var pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{
	"link":      link,
	"printable": text.Printable,
	"timestamp": adminapi.Timestamp,
	"percent":   func(b adminapi.Budget) int64 { return 100 - 100*b.Usage.Remaining/max(b.Limit, 1) },
}).Parse(pageHTML))

// A view has Top or Tenant.
type view struct {
	Now       time.Time
	Health    *adminapi.Health
	Overrides *adminapi.Overrides
	Top       *adminapi.Top
	Tenant    *adminapi.Tenant
}

// link is only a query, so that it works under any prefix.
func link(w adminapi.Who) string {
	if w.Anonymous {
		return "?anonymous=true"
	}
	return "?tenant=" + url.QueryEscape(w.ID())
}

func (h *Handler) page(w http.ResponseWriter, r *request) (failed *failure) {
	v := view{Now: time.Now(), Health: h.health(), Overrides: h.overrides()}
	if r.query.Get("tenant") == "" && !r.query.Has("anonymous") {
		v.Top, failed = h.getTop(r)
	} else if failed = r.parse(callParameters); failed == nil {
		v.Tenant, failed = h.getTenant(r)
	}
	if failed != nil {
		return failed
	}
	var html bytes.Buffer
	if err := pageTemplate.Execute(&html, v); err != nil {
		return fail(http.StatusInternalServerError, err.Error())
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	// The write fails only if the caller has gone.
	_, _ = html.WriteTo(w)
	return nil
}
