package main

import (
	"context"

	"google.golang.org/grpc"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/pace"
)

// recipePolicy keeps 20 of a tenant's 100 calls a second out of its batches' reach.
const recipePolicy = `default:
  limit: 100
  window: 1s
  rules:
    - {name: each-caller, per: key, key: caller, limit: 80, window: 1s}
`

// setCaller gives all of a tenant's batch jobs one key, and each person a key of their own.
func setCaller(ctx context.Context, _ any, c *tenantlimit.Call) {
	if who := claimsFrom(ctx); who.Batch {
		c.SetKey("caller", "batch")
	} else {
		c.SetKey("caller", "user:"+who.Subject)
	}
}

// paced returns the dial options for one credential.
func paced() []grpc.DialOption {
	pacer := pace.New()
	return []grpc.DialOption{
		grpc.WithChainUnaryInterceptor(pacer.UnaryClientInterceptor()),
		grpc.WithChainStreamInterceptor(pacer.StreamClientInterceptor()),
	}
}
