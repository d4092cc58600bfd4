package policy_test

import (
	"context"
	"fmt"
	"log"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy"
)

func ExampleNewSet() {
	policies, err := policy.NewSet(policy.Config{
		Default: policy.Policy{Budget: policy.PerMinute(600)},
		Plans: map[string]policy.Policy{"pro": {
			Budget: policy.PerMinute(6000),
			Rules: []policy.Rule{
				{Name: "exports", Methods: []string{"/shop.v1.Reports/*"}, Budget: policy.PerHour(10)},
			},
		}},
		Tenants: map[string]policy.Policy{"acme": {Plan: "pro"}},
	})
	if err != nil {
		log.Fatal(err)
	}
	limiter, err := tenantlimit.New(policies)
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()

	for _, method := range []string{"/shop.v1.Search/Query", "/shop.v1.Reports/Export"} {
		d, release, _ := limiter.Admit(context.Background(), tenantlimit.Call{Tenant: "acme", Method: method})
		release()
		fmt.Printf("%s: %d of %d left\n", d.Rule, d.Remaining, d.Limit)
	}
	// Output:
	// main: 5999 of 6000 left
	// exports: 9 of 10 left
}

func ExampleSet_Replace() {
	policies, err := policy.NewSet(policy.Config{Default: policy.Policy{Budget: policy.PerHour(10)}})
	if err != nil {
		log.Fatal(err)
	}
	limiter, err := tenantlimit.New(policies)
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()
	call := func() {
		d, release, _ := limiter.Admit(context.Background(), tenantlimit.Call{Tenant: "acme"})
		release()
		fmt.Println(d.Remaining, "of", d.Limit, "left")
	}

	call()
	if err := policies.Replace(policy.Config{Default: policy.Policy{Budget: policy.PerHour(50)}}); err != nil {
		fmt.Println(err)
	}
	call() // the first call still counts
	// Output:
	// 9 of 10 left
	// 48 of 50 left
}

func ExampleConfig_Validate() {
	config := policy.Config{
		Default: policy.Policy{Budget: policy.PerMinute(600)},
		Tenants: map[string]policy.Policy{
			"acme":   {Plan: "pro"},
			"globex": {Budget: policy.PerMinute(-1)},
		},
	}
	fmt.Println(config.Validate())
	// Output:
	// tenants.acme.plan: "pro" is unknown: define it under plans
	// tenants.globex.limit: -1 is out of range: limits run from 0 to 10^12
}

// Limits that were negotiated come from a database. One bad row is one error.
func ExampleSet_SetTenant() {
	policies, err := policy.NewSet(policy.Config{Default: policy.Policy{Budget: policy.PerMinute(600)}})
	if err != nil {
		log.Fatal(err)
	}
	for _, row := range []struct {
		tenant    string
		perMinute int64
	}{{"acme", 9000}, {"globex", -1}, {"initech", 1200}} {
		if err := policies.SetTenant(row.tenant, policy.Policy{Budget: policy.PerMinute(row.perMinute)}); err != nil {
			fmt.Println(err)
		}
	}
	// Output: tenants.globex.limit: -1 is out of range: limits run from 0 to 10^12
}
