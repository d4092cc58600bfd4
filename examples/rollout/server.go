package main

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net"
	"net/http/httptest"
	"sync/atomic"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/admin"
	shopv1 "github.com/tenantlimit/tenantlimit/examples/shop/v1"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/policy/policyfile"
)

// A server is a limited gRPC server, with its admin routes on a second port.
type server struct {
	shopv1.UnimplementedStatusServer

	limiter    *tenantlimit.Limiter
	grpc       *grpc.Server
	addr       string
	routes     *admin.Handler
	admin      *httptest.Server
	adminToken string
	tokens     tokens

	batchCallsHandled atomic.Int64
}

func startServer(ctx context.Context, policyText string) (*server, error) {
	config, err := policyfile.Parse("limits.yaml", []byte(policyText))
	if err != nil {
		return nil, err
	}
	policies, err := policy.NewSet(config, policy.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return nil, err
	}
	s := &server{adminToken: rand.Text()}
	authorize, err := admin.BearerTokens(admin.Token{Name: "operator", Secret: s.adminToken, Access: admin.Read})
	if err != nil {
		return nil, err
	}
	s.limiter, err = tenantlimit.New(policies, tenantlimit.WithCallFunc(setCaller))
	if err != nil {
		return nil, err
	}
	s.routes, err = admin.New(s.limiter, authorize)
	if err != nil {
		return nil, errors.Join(err, s.limiter.Close())
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, errors.Join(err, s.routes.Close(), s.limiter.Close())
	}

	s.addr = listener.Addr().String()
	s.admin = httptest.NewServer(s.routes)
	s.grpc = grpc.NewServer(
		grpc.ChainUnaryInterceptor(auth.UnaryServerInterceptor(s.tokens.authenticate), s.limiter.UnaryServerInterceptor()),
		grpc.ChainStreamInterceptor(auth.StreamServerInterceptor(s.tokens.authenticate), s.limiter.StreamServerInterceptor()),
	)
	shopv1.RegisterStatusServer(s.grpc, s)
	go func() { _ = s.grpc.Serve(listener) }() // if it fails, so do the clients' calls
	return s, nil
}

func (s *server) close() {
	s.grpc.GracefulStop()
	s.admin.Close()
	s.routes.Close()
	s.limiter.Close()
}

func (s *server) Get(ctx context.Context, _ *shopv1.GetRequest) (*shopv1.GetResponse, error) {
	if claimsFrom(ctx).Batch {
		s.batchCallsHandled.Add(1)
	}
	return &shopv1.GetResponse{Open: true}, nil
}

// A client calls the server with one credential.
type client struct {
	*grpc.ClientConn
	token string
}

func (s *server) dial(who claims, opts ...grpc.DialOption) (client, error) {
	opts = append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()))
	conn, err := grpc.NewClient(s.addr, opts...)
	return client{ClientConn: conn, token: s.tokens.issue(who)}, err
}

func (c client) call(ctx context.Context) error {
	ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+c.token)
	_, err := shopv1.NewStatusClient(c).Get(ctx, &shopv1.GetRequest{})
	return err
}

// A tally counts calls, and those of them that came back refused.
type tally struct {
	sent, refused int
}

// add counts the result of a call. It returns any error that is not a refusal.
func (t *tally) add(err error) error {
	t.sent++
	if _, refused := tenantlimit.FromError(err); refused {
		t.refused++
		return nil
	}
	return err
}
