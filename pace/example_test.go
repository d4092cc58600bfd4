package pace_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/httplimit"
	"github.com/tenantlimit/tenantlimit/pace"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/policy/policyfile"
)

func Example() {
	pacer := pace.New()
	conn, err := grpc.NewClient("api.example.com:443",
		grpc.WithTransportCredentials(credentials.NewTLS(nil)),
		grpc.WithChainUnaryInterceptor(pacer.UnaryClientInterceptor()),
		grpc.WithChainStreamInterceptor(pacer.StreamClientInterceptor()))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	// Any number of goroutines can make calls on conn.
}

func ExamplePacer_Transport() {
	config, _ := policyfile.Parse("limits.yaml", []byte("default: {limit: 2, window: 100ms}"))
	set, _ := policy.NewSet(config)
	limiter, _ := tenantlimit.New(set)
	defer func() { _ = limiter.Close() }()
	server := httptest.NewServer(httplimit.Middleware(limiter)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	defer server.Close()

	client := &http.Client{Transport: pace.New().Transport(http.DefaultTransport)}
	for range 3 {
		response, err := client.Get(server.URL) //nolint:noctx // A batch with no deadline waits for as long as it takes.
		if err != nil {
			fmt.Println(err)
			return
		}
		_ = response.Body.Close()
		fmt.Println(response.Status)
	}
	// Output:
	// 200 OK
	// 200 OK
	// 200 OK
}
