package admin_test

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
)

const (
	roomy = "default: {limit: 1000000, window: 1m, rules: [{name: cache, methods: /a.Cache/*, concurrency: 100}]}"
	ms    = time.Millisecond
)

// A client has workers that call without a pause, or else starts a call at each interval.
type client struct {
	tenant          string
	workers         int
	every           time.Duration
	work, timeout   time.Duration
	after           time.Duration
	noPool, streams bool
	// otherMethod, if set, is called in place of Echo, and takes no time.
	otherMethod string
}

// A backend is a gRPC server whose handlers share a pool of connections.
type backend struct {
	*console
	echo testpb.EchoClient
}

func startBackend(t *testing.T, connections int, clients []client) *backend {
	b := &backend{console: open(t, harness.New(t, roomy))}
	server := harness.ServeInBubble(t, b.Limiter.Limiter)
	pool := make(chan struct{}, connections)
	server.Before = func(ctx context.Context, note string) error {
		var work time.Duration
		var noPool bool
		if _, err := fmt.Sscanf(note, "%d,%t", &work, &noPool); err != nil {
			return err
		}
		if !noPool {
			select {
			case pool <- struct{}{}:
				defer func() { <-pool }()
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		sleep(ctx, work)
		return ctx.Err()
	}
	b.echo = server.Client()

	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for i, c := range clients {
		for worker := range max(c.workers, 1) {
			random := rand.New(rand.NewPCG(uint64(i), uint64(worker)))
			running.Go(func() { b.drive(c, random, &running) })
		}
	}
	return b
}

// sleep starts no timer when d is 0. In a bubble, timers that are already due can crash Go 1.26's race detector.
func sleep(ctx context.Context, d time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	<-ctx.Done()
}

// drive makes calls until the test ends. Their work varies by a quarter either way.
func (b *backend) drive(c client, random *rand.Rand, running *sync.WaitGroup) {
	ctx := harness.As(b.t, c.tenant)
	sleep(ctx, c.after)
	for ctx.Err() == nil {
		note := fmt.Sprintf("%d,%t", c.work*time.Duration(75+random.IntN(51))/100, c.noPool)
		call := func() {
			ctx, cancel := context.WithTimeout(ctx, cmp.Or(c.timeout, 24*time.Hour))
			defer cancel()
			switch {
			case c.otherMethod != "":
				b.Decide(tenantlimit.Call{Tenant: c.tenant, Method: c.otherMethod})
			case c.streams:
				harness.Download(ctx, b.echo, note)
			default:
				harness.Unary(ctx, b.echo, note)
			}
		}
		if c.workers > 0 {
			call()
		} else {
			running.Go(call)
		}
		sleep(ctx, max(c.every, ms))
	}
}

func TestTheTenantThatTakesASharedPoolComesFirst(t *testing.T) {
	victim := client{tenant: "victim", every: 20 * ms, work: 5 * ms, timeout: time.Second}
	slow := client{tenant: "culprit", workers: 8, work: 2 * time.Second}
	var crowd []client
	for i := range 25 {
		crowd = append(crowd, client{tenant: fmt.Sprint("small-", i), every: time.Second, work: 5 * ms, timeout: time.Second, after: time.Duration(i) * 40 * ms})
	}
	for name, shape := range map[string]struct {
		pool    int
		lasts   time.Duration
		clients []client
	}{
		"a light victim":           {4, 30 * time.Second, []client{slow, {tenant: "victim", every: 200 * ms, work: 5 * ms, timeout: 500 * ms}}},
		"a victim with more time":  {4, 10 * time.Second, []client{slow, victim}},
		"a victim that never ends": {4, 20 * time.Second, []client{slow, {tenant: "victim", every: 20 * ms, work: 5 * ms}}},
		"a short timeout":          {4, 3 * time.Second, []client{{tenant: "culprit", workers: 8, work: 300 * ms}, {tenant: "victim", every: 10 * ms, work: 2 * ms, timeout: 200 * ms}}},
		"a long queue":             {4, 20 * time.Second, []client{{tenant: "culprit", workers: 16, work: 200 * ms}, victim}},
		"a pool of two":            {2, 20 * time.Second, []client{{tenant: "culprit", workers: 2, work: 3 * time.Second}, victim}},
		"many victims":             {4, 30 * time.Second, append(crowd, slow)},
		"calls that have not ended": {4, 90 * time.Second, []client{
			{tenant: "culprit", workers: 4, work: time.Hour}, {tenant: "victim", every: 100 * ms, work: 5 * ms, timeout: time.Second}}},
		"bystanders": {4, 20 * time.Second, []client{slow, victim,
			{tenant: "cached", every: 10 * ms, work: ms, noPool: true}, {tenant: "watcher", workers: 1, work: time.Hour, noPool: true, streams: true}}},
		"a culprit with quick calls too": {4, 20 * time.Second, []client{victim,
			slow, {tenant: "culprit", every: 10 * ms, otherMethod: "/a.Cache/Get"}}},
		"ten seconds into it": {4, 80 * time.Second, []client{
			{tenant: "culprit", workers: 8, work: 2 * time.Second, after: 70 * time.Second}, {tenant: "victim", every: 50 * ms, work: 5 * ms, timeout: time.Second}}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := startBackend(t, shape.pool, shape.clients)
				time.Sleep(shape.lasts)

				top := reply[adminapi.Top](b.console, 200, "GET /top?by=time&n=2", "")
				require.Len(t, top.Tenants, 2)
				assert.Equal(t, "culprit", top.Tenants[0].Tenant)
				assert.Regexp(t, "^culprit ", b.top("?by=time&n=1")[0])
				health := b.health()
				assert.True(t, health.Healthy)
				require.NotNil(t, health.Suspect)
				assert.Equal(t, "culprit", health.Suspect.Tenant)
				assert.Contains(t, b.do("GET /", "").Body.String(), "tenantlimit set culprit --concurrency")
			})
		})
	}
}

func TestTheSuggestedCapLetsTheVictimThrough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := startBackend(t, 4, []client{
			{tenant: "culprit", workers: 8, every: 100 * ms, work: 2 * time.Second},
			{tenant: "victim", every: 100 * ms, work: 5 * ms, timeout: 500 * ms}})
		timeouts := func() (n int) {
			for range 20 {
				ctx, cancel := context.WithTimeout(harness.As(t, "victim"), 500*ms)
				if harness.Unary(ctx, b.echo, "1,false").Err != nil {
					n++
				}
				cancel()
				time.Sleep(100 * ms)
			}
			return n
		}
		assert.Greater(t, timeouts(), 10)

		suspect := b.health().Suspect
		require.NotNil(t, suspect)
		body := fmt.Sprintf(`{"concurrency": %d, "for": "1h", "reason": "slow calls"}`, suspect.Concurrency)
		reply[adminapi.Change](b.console, 200, "PUT /override?tenant="+suspect.Tenant, body)
		time.Sleep(10 * time.Second)
		assert.Zero(t, timeouts())

		time.Sleep(70 * time.Second)
		assert.Nil(t, b.health().Suspect)
	})
}

func TestOrdinaryTrafficHasNoSuspect(t *testing.T) {
	small := client{tenant: "small", every: 200 * ms, work: 10 * ms}
	steady := client{tenant: "small", every: 200 * ms, work: 200 * ms}
	for name, clients := range map[string][]client{
		"a lone tenant":                   {{tenant: "large", workers: 16, work: 2 * time.Second}},
		"a large customer":                {{tenant: "large", every: 10 * ms, work: 20 * ms}, small},
		"exports that hold nobody up":     {{tenant: "large", workers: 8, work: 5 * time.Second}, small},
		"a server whose calls are slow":   {{tenant: "large", every: 20 * ms, work: 200 * ms}, steady},
		"a large customer, a bit slower":  {{tenant: "large", every: 20 * ms, work: 400 * ms}, steady},
		"one long call at a time":         {{tenant: "large", workers: 1, work: time.Hour}, {tenant: "small", every: time.Second, work: 200 * ms}},
		"a slow backend that all wait on": {{tenant: "large", every: 50 * ms, work: time.Hour, timeout: time.Second}, {tenant: "small", every: 200 * ms, work: time.Hour, timeout: time.Second}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := startBackend(t, 100, clients)
				for range 4 {
					time.Sleep(5 * time.Second)
					assert.Nil(t, b.health().Suspect)
				}
				assert.Regexp(t, "^large ", b.top("?by=time")[0])
			})
		})
	}
}

func TestThePageShowsMethodsAndPeaksAsText(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, harness.New(t, "default: {limit: 3, window: 1m, concurrency: 10}"))
		_, release, err := c.Admit(t.Context(), tenantlimit.Call{Tenant: "acme", Method: "/<i>\x1b"})
		require.NoError(t, err)
		time.Sleep(2 * time.Second)
		release()
		c.Offer(5, acme)
		for _, request := range []string{"GET /?by=time", "GET /?tenant=acme"} {
			assert.Regexp(t, `&lt;i&gt;\\x1b&#34;</bdi><td class="number">2.0s`, c.do(request, "").Body.String())
		}

		time.Sleep(time.Hour)
		assert.Regexp(t, `<td>main<td>3 per 1m<td[^>]*>cut off by the limit of 3`, c.do("GET /?tenant=acme", "").Body.String())
		assert.Nil(t, reply[adminapi.Tenant](c, 200, "GET /tenant?tenant=unseen", "").Peaks)
	})
}
