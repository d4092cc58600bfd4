package gateway_test

import (
	"log"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/tenantlimit/tenantlimit/gateway"
)

func Example() {
	mux := runtime.NewServeMux(gateway.ServeMuxOption())
	conn, err := grpc.NewClient("127.0.0.1:50051", append(gateway.DialOptions(), grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()

	// Give mux and conn to the generated RegisterXxxHandler, and serve mux.
	_ = mux
	// Output:
}
