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
