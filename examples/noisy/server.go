package main

import (
	"cmp"
	"context"
	"time"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit"
	shopv1 "github.com/tenantlimit/tenantlimit/examples/shop/v1"
)

// A capacity is how much work the nodes can do between them. It stands for
// something like a database. Workers sleep, so the machine's speed hardly matters.
type capacity struct {
	workers     int
	serviceTime time.Duration
	// queue is how many calls may wait for a worker.
	queue int
}

func (c capacity) perSecond() float64 { return float64(c.workers) / c.serviceTime.Seconds() }

// newServer runs the interceptors after authentication.
func newServer(backend *search, tenants []tenant, interceptors ...grpc.UnaryServerInterceptor) *grpc.Server {
	s := grpc.NewServer(
		grpc.ChainUnaryInterceptor(auth.UnaryServerInterceptor(authenticator(tenants))),
		grpc.ChainUnaryInterceptor(interceptors...),
	)
	shopv1.RegisterSearchServer(s, backend)
	return s
}

// callerKey is the context key of the tenant that made the call.
type callerKey struct{}

func authenticator(tenants []tenant) auth.AuthFunc {
	return func(ctx context.Context) (context.Context, error) {
		token, err := auth.AuthFromMD(ctx, "bearer")
		if err != nil {
			return nil, err
		}
		for _, t := range tenants {
			if t.token() == token {
				ctx = context.WithValue(ctx, callerKey{}, t)
				return tenantlimit.ContextWithTenant(ctx, t.name), nil
			}
		}
		return nil, status.Error(codes.Unauthenticated, "unknown token")
	}
}

// search serves calls in the order they come, whoever sent them.
type search struct {
	shopv1.UnimplementedSearchServer

	serviceTime time.Duration
	// unlock is when the calls of a locked tenant can go on.
	unlock time.Time
	// These channels are semaphores.
	accepted, working chan struct{}
}

func newSearch(c capacity, unlock time.Time) *search {
	return &search{
		serviceTime: c.serviceTime,
		unlock:      unlock,
		accepted:    make(chan struct{}, c.workers+c.queue),
		working:     make(chan struct{}, c.workers),
	}
}

func (s *search) Query(ctx context.Context, _ *shopv1.QueryRequest) (*shopv1.QueryResponse, error) {
	select {
	case s.accepted <- struct{}{}:
		defer func() { <-s.accepted }()
	default:
		return nil, status.Error(codes.Unavailable, "overloaded")
	}
	select {
	case s.working <- struct{}{}:
		defer func() { <-s.working }()
	case <-ctx.Done():
		return nil, status.FromContextError(ctx.Err()).Err()
	}
	caller, _ := ctx.Value(callerKey{}).(tenant)
	start := time.Now()
	if caller.locked && start.Before(s.unlock) {
		start = s.unlock
	}
	if err := sleepUntil(ctx, start.Add(cmp.Or(caller.serviceTime, s.serviceTime))); err != nil {
		return nil, status.FromContextError(err).Err()
	}
	return &shopv1.QueryResponse{}, nil
}
