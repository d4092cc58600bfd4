package e2e_test

import (
	"context"
	"flag"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/admin"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/programs"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

var screenshot = flag.String("screenshot", "", "save a picture of the status page in this `file`")

func newBrowser(t *testing.T) context.Context {
	opts := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(programs.Find(t, "chromium", "chromium", "chromium-browser", "google-chrome")),
		chromedp.DisableGPU, chromedp.WindowSize(1280, 640), chromedp.WSURLReadTimeout(time.Minute),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, stop := context.WithTimeout(context.Background(), 2*time.Minute)
	t.Cleanup(stop)
	ctx, stop = chromedp.NewExecAllocator(ctx, opts...)
	t.Cleanup(stop)
	ctx, stop = chromedp.NewContext(ctx)
	t.Cleanup(stop)
	return ctx
}

func TestTheStatusPageInABrowser(t *testing.T) {
	const secret = "a-secret-for-tests"
	counters, err := redisstore.New(redistest.Start(t).Client(), redisstore.WithTimeout(10*time.Second))
	require.NoError(t, err)
	defer counters.Close()
	yaml, err := os.ReadFile("../limits.yaml")
	require.NoError(t, err)
	l := harness.New(t, string(yaml)+"\ncapacity: {concurrency: 8}\n", tenantlimit.WithStore(counters))
	authorize, err := admin.BearerTokens(admin.Token{Name: "ops", Secret: secret, Access: admin.Read})
	require.NoError(t, err)
	handler, err := admin.New(l.Limiter, authorize, admin.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	defer handler.Close()
	mux := http.NewServeMux()
	mux.Handle("/ops/limits/", handler)
	server := httptest.NewServer(mux)
	defer server.Close()
	page := strings.Replace(server.URL, "//", "//any:"+secret+"@", 1) + "/ops/limits/"

	browser := newBrowser(t)
	run := func(steps ...chromedp.Action[chromedp.Void]) { require.NoError(t, chromedp.Do(browser, steps...)) }
	text := func(selector chromedp.CSS) string {
		s, err := chromedp.Run(browser, chromedp.Text(selector))
		require.NoError(t, err)
		return s
	}
	count := func(expression string) int {
		n, err := chromedp.Run(browser, chromedp.Evaluate[int](expression+".length"))
		require.NoError(t, err)
		return n
	}
	run(chromedp.Navigate(page))
	assert.Contains(t, text("#verdict"), "No call has reached")

	override := func(tenant, reason string) {
		require.NoError(t, l.Set.SetOverride(policy.Override{Tenant: tenant, Budget: policy.PerMinute(2000), Reason: reason, By: "on-call", Until: time.Now().Add(2 * time.Hour)}))
	}
	override("hooli", "Migration from the old API")
	var tenants sync.WaitGroup
	for tenant, calls := range map[string]int{"initech": 340, "": 52, "globex": 1200, "hooli": 900, "spammer": 75, "internal": 400} {
		tenants.Go(func() { l.Offer(calls, tenantlimit.Call{Tenant: tenant, Method: "/shop.v1.Cart/Add"}) })
	}
	tenants.Wait()
	run(chromedp.Reload())
	assert.Contains(t, text("#verdict"), "Throttling: 315 of 2967 calls")
	assert.Regexp(t, `(?s)this node.*whole fleet.*initech\s+340\s+240\s+0\s+0\s+0\s+0\s+100 per 1m.*spammer.*blocked`, text("#tenants"))
	assert.Equal(t, 4, count(`document.querySelectorAll("meter")`))
	assert.Zero(t, count(`performance.getEntriesByType("resource").filter(r => !r.name.endsWith("favicon.ico"))`), "outside assets")
	assert.Contains(t, text("#capacity"), "has room")

	hold := func(tenant string) (release func()) {
		d, release, err := l.Admit(t.Context(), tenantlimit.Call{Tenant: tenant, Method: "/shop.v1.Cart/Add"})
		require.NoError(t, err)
		require.True(t, d.Allowed, tenant)
		return release
	}
	// One tenant's long calls take all the places but the quarter that it must leave, and its next calls wait in vain.
	for range 6 {
		defer hold("hooli")()
	}
	// Whether the last places are kept free depends on how long earlier calls took, so quiet tenants hold them meanwhile.
	releaseUmbrella, releaseWonka := hold("umbrella"), hold("wonka")
	for range 60 {
		tenants.Go(func() { l.Decide(tenantlimit.Call{Tenant: "hooli", Method: "/shop.v1.Cart/Add"}) })
	}
	tenants.Wait()
	releaseUmbrella()
	releaseWonka()
	run(chromedp.Reload())
	assert.Regexp(t, `The server is full: 60 of 3035 calls .* Throttling: 315 of 3035 calls were over a budget`, text("#verdict"))
	assert.Regexp(t, `(?s)full.*6 of 8 places in use, 0 waiting.*hooli holds 6`, text("#capacity"))
	assert.Regexp(t, `hooli\s+966\s+0\s+60\s+6\s+0\s+0\s+2000 per 1m`, text("#tenants"))
	assert.Zero(t, count(`[...document.querySelectorAll(".scroll")].filter(e => e.scrollWidth > e.clientWidth)`), "tables that do not fit")
	if *screenshot != "" {
		png, err := chromedp.Run(browser, chromedp.FullScreenshot(100))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(*screenshot, png, 0o600))
	}
	run(chromedp.Click(chromedp.CSS(`a[href="?by=places"]`)), chromedp.WaitVisible(chromedp.CSS(`a[href="?by=refused"]`)))
	assert.Equal(t, 1, count(`document.querySelectorAll("#tenants a")`))

	const markup = `<img src=x onerror="document.title='run'"></title><b>&tenant=x#`
	override(markup, markup)
	l.Decide(tenantlimit.Call{Tenant: markup})
	run(chromedp.Reload())
	assert.Contains(t, text("#overrides"), markup)
	run(chromedp.Click(chromedp.CSS("#overrides a")))
	assert.Contains(t, text("#tenant"), "<img src=x")
	assert.Contains(t, text("#override"), markup)
	assert.Regexp(t, `main\s+2000 per 1m\s+override\s+1`, text("#budgets"))
	assert.Zero(t, count(`document.images`))

	run(chromedp.Navigate(page), chromedp.SendKeys(chromedp.CSS("input"), "acme\r"))
	assert.Regexp(t, `(?s)burst\s+500 per 5s\s+plan.*each-search.*not measured.*concurrency`, text("#budgets"))
}
