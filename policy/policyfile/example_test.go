package policyfile_test

import (
	"context"
	"fmt"
	"log"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy/policyfile"
)

func ExampleParse() {
	config, err := policyfile.Parse("limits.yaml", []byte(`
default: {limit: 600, window: 1m}
tenants:
  acme: {limit: 6000}
`))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(config.Default.Budget)
	fmt.Println(config.Tenants["acme"].Budget)
	// Output:
	// 600 per 1m
	// 6000 per inherited window
}

func ExampleParse_mistakes() {
	_, err := policyfile.Parse("limits.yaml", []byte(`
default: {limit: 600, window: 60}
tenants:
  acme: {plan: pro}
`))
	fmt.Println(err)
	// Output:
	// limits.yaml:2: window: "60" has no unit: write it like 500ms, 90s, 1h30m or 1d
	// limits.yaml:4: tenants.acme.plan: "pro" is unknown: define it under plans
}

func ExampleWatch() {
	ctx, stop := context.WithCancel(context.Background())
	// Ending the context ends the reloading.
	defer stop()

	policies, err := policyfile.Watch(ctx, "testdata/limits.yaml")
	if err != nil {
		fmt.Println(err)
		return
	}
	limiter, err := tenantlimit.New(policies)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer limiter.Close()

	d, release, _ := limiter.Admit(ctx, tenantlimit.Call{Tenant: "acme"})
	defer release()
	fmt.Println(d.Remaining, "of", d.Limit, "left")
	// Output: 599 of 600 left
}
