package tenantlimit_test

import (
	"context"
	"fmt"
	"log"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy"
)

func newLimiter(p policy.Policy, opts ...tenantlimit.Option) *tenantlimit.Limiter {
	policies, err := policy.NewSet(policy.Config{Default: p})
	if err != nil {
		log.Fatal(err)
	}
	limiter, err := tenantlimit.New(policies, opts...)
	if err != nil {
		log.Fatal(err)
	}
	return limiter
}

func Example() {
	policies, err := policy.NewSet(policy.Config{Default: policy.Policy{Budget: policy.PerMinute(600)}})
	if err != nil {
		log.Fatal(err)
	}
	limiter, err := tenantlimit.New(policies)
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()

	// Put the interceptors that authenticate first.
	server := grpc.NewServer(
		grpc.ChainUnaryInterceptor(limiter.UnaryServerInterceptor()),
		grpc.ChainStreamInterceptor(limiter.StreamServerInterceptor()),
	)
	defer server.Stop()
	// Output:
}

func ExampleLimiter_Admit() {
	limiter := newLimiter(policy.Policy{Budget: policy.PerMinute(2)})
	defer limiter.Close()

	for _, tenant := range []string{"acme", "acme", "acme", "globex"} {
		d, release, err := limiter.Admit(context.Background(), tenantlimit.Call{Tenant: tenant})
		if err != nil {
			log.Print(err) // a fault, so d allows
		}
		fmt.Println(tenant, d.Outcome, d.Remaining)
		release()
	}
	// Output:
	// acme allowed 1
	// acme allowed 0
	// acme denied 0
	// globex allowed 1
}

func ExampleWithTenantFunc() {
	type orgKey struct{}
	limiter := newLimiter(policy.Policy{Budget: policy.PerMinute(600)},
		tenantlimit.WithTenantFunc(func(ctx context.Context) (string, bool) {
			org, ok := ctx.Value(orgKey{}).(string)
			return org, ok
		}))
	defer limiter.Close()

	ctx := context.WithValue(context.Background(), orgKey{}, "acme")
	fmt.Println(limiter.Identify(ctx, "/shop.v1.Search/Query", nil).Tenant)
	// Output: acme
}

func ExampleFromError() {
	limiter := newLimiter(policy.Policy{Budget: policy.PerMinute(0)})
	defer limiter.Close()
	d, release, _ := limiter.Admit(context.Background(), tenantlimit.Call{Tenant: "acme"})
	defer release()

	err := d.Err() // as a client would get it from an RPC
	if refusal, ok := tenantlimit.FromError(err); ok {
		fmt.Println(status.Code(err), refusal.Reason, refusal.RetryAfter)
	}
	// Output: ResourceExhausted blocked 1m0s
}

func ExampleWithCallFunc() {
	limiter := newLimiter(policy.Policy{Budget: policy.PerMinute(600)},
		tenantlimit.WithCallFunc(func(_ context.Context, req any, c *tenantlimit.Call) {
			if batch, ok := req.([]string); ok { // your request type
				c.Cost = int64(len(batch))
			}
		}))
	defer limiter.Close()

	fmt.Println(limiter.Identify(context.Background(), "/shop.v1.Cart/AddAll", []string{"anvil", "rope"}).Cost)
	// Output: 2
}

func ExampleLimiter_Take() {
	limiter := newLimiter(policy.Policy{Budget: policy.PerMinute(600)})
	defer limiter.Close()

	mails := tenantlimit.Quota{Name: "verification-mails", Budget: policy.PerHour(3)}
	sendMail := func(ctx context.Context, user string) error {
		if d, _ := limiter.Take(ctx, user, 1, mails); !d.Allowed {
			return d.Err() // a 429 with Retry-After, through the gateway
		}
		return nil
	}
	for range 4 {
		fmt.Println(status.Code(sendMail(context.Background(), "user-17")))
	}
	// Output:
	// OK
	// OK
	// OK
	// ResourceExhausted
}

func ExampleLimiter_Usage() {
	limiter := newLimiter(policy.Policy{Budget: policy.PerMinute(600).WithBurst(50)})
	defer limiter.Close()

	usage, err := limiter.Usage(context.Background(), tenantlimit.Call{Tenant: "acme"})
	if err != nil {
		log.Print(err)
	}
	for _, u := range usage.Budgets {
		fmt.Println(u.Rule, u.Remaining, "of", u.Limit, "per", u.Window)
	}
	// Output:
	// main 600 of 600 per 1m0s
	// burst 50 of 50 per 5s
}

// A completion's cost in tokens is known only as it is generated.
func ExampleCharge() {
	limiter := newLimiter(policy.Policy{
		Budget: policy.PerMinute(600),
		Rules:  []policy.Rule{{Name: "tokens", Unit: "tokens", Budget: policy.PerMinute(1000), Reserve: 100}},
	})
	defer limiter.Close()

	complete := func(ctx context.Context, _ any) (any, error) {
		for chunk := 1; ; chunk++ {
			if d, _ := tenantlimit.Charge(ctx, "tokens", 400); !d.Allowed {
				fmt.Println("overdrawn by chunk", chunk)
				return nil, d.Err()
			}
		}
	}
	ctx := tenantlimit.ContextWithTenant(context.Background(), "acme")
	_, err := limiter.UnaryServerInterceptor()(ctx, nil, &grpc.UnaryServerInfo{FullMethod: "/llm.v1.Model/Complete"}, complete)
	fmt.Println(status.Code(err))
	// Output:
	// overdrawn by chunk 3
	// ResourceExhausted
}

// Only failed logins count: one that succeeds gives its reserve back. Guesses
// made at the same time each hold a reserve, so they cannot get round the limit.
func ExampleLimiter_Acquire() {
	limiter := newLimiter(policy.Policy{
		Budget: policy.PerMinute(600),
		Rules:  []policy.Rule{{Name: "failed-logins", Unit: "failures", Per: policy.ByKey, Key: "account", Budget: policy.PerHour(2)}},
	})
	defer limiter.Close()

	login := func(ctx context.Context, account, password string) string {
		var call tenantlimit.Call
		call.SetKey("account", account)
		permit, _ := limiter.Acquire(ctx, call)
		defer permit.Release()
		switch {
		case !permit.Decision().Allowed:
			return "locked"
		case password != "right":
			return "wrong"
		}
		_, _ = permit.Charge(ctx, "failures", 0)
		return "welcome"
	}
	for _, password := range []string{"right", "right", "guess", "right", "guess", "right"} {
		fmt.Print(login(context.Background(), "ann", password), " ")
	}
	// Output: welcome welcome wrong welcome wrong locked
}

// A handler shows a tenant its own budgets. Identify gives the plan and keys that
// its calls have, and rules on trial are left out.
func ExampleLimiter_Usage_forCustomers() {
	policies, err := policy.NewSet(policy.Config{
		Default: policy.Policy{Budget: policy.PerMinute(60)},
		Plans: map[string]policy.Policy{"pro": {Budget: policy.PerMinute(6000), Rules: []policy.Rule{
			{Name: "each-user", Per: policy.ByKey, Key: "user", Budget: policy.PerMinute(100)},
			{Name: "trial", Budget: policy.PerMinute(10), Shadow: new(true)},
		}}},
	})
	if err != nil {
		log.Fatal(err)
	}
	limiter, err := tenantlimit.New(policies, tenantlimit.WithCallFunc(func(_ context.Context, _ any, c *tenantlimit.Call) {
		c.Plan = "pro"
		c.SetKey("user", "ann")
	}))
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()

	ctx := tenantlimit.ContextWithTenant(context.Background(), "acme")
	usage, _ := limiter.Usage(ctx, limiter.Identify(ctx, "", nil))
	for _, b := range usage.Budgets {
		if !b.Shadow && b.Measured {
			fmt.Printf("%s: %d of %d left\n", b.Rule, b.Remaining, b.Limit)
		}
	}
	// Output:
	// main: 6000 of 6000 left
	// each-user: 100 of 100 left
}

func ExampleLimiter_CapacityStatus() {
	policies, err := policy.NewSet(policy.Config{
		Default:  policy.Policy{Budget: policy.PerMinute(600)},
		Capacity: policy.Capacity{Concurrency: 64},
	})
	if err != nil {
		log.Fatal(err)
	}
	limiter, err := tenantlimit.New(policies)
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()

	_, release, _ := limiter.Admit(context.Background(), tenantlimit.Call{Tenant: "acme"})
	defer release()
	status := limiter.CapacityStatus()
	fmt.Println(status.Holders[0].Tenant, "holds", status.InUse, "of", status.Places)
	// Output: acme holds 1 of 64
}

func ExamplePoolStatus() {
	policies, err := policy.NewSet(policy.Config{
		Default: policy.Policy{Budget: policy.PerMinute(600)},
		Capacity: policy.Capacity{Pools: []policy.Pool{
			{Name: "db", Methods: []string{"/shop.v1.Orders/*"}, Concurrency: 16},
			{Name: "partner", Methods: []string{"/shop.v1.Rates/*"}, Concurrency: 4},
		}},
	})
	if err != nil {
		log.Fatal(err)
	}
	limiter, err := tenantlimit.New(policies)
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()

	_, release, _ := limiter.Admit(context.Background(), tenantlimit.Call{Tenant: "acme", Method: "/shop.v1.Orders/Get"})
	defer release()
	for _, pool := range limiter.CapacityStatus().Pools {
		fmt.Println(pool.Name, "has", pool.InUse, "of", pool.Places, "in use")
	}
	// Output:
	// db has 1 of 16 in use
	// partner has 0 of 4 in use
}
