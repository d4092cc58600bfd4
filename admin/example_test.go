package admin_test

import (
	"crypto/rand"
	"log"
	"net/http"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/admin"
	"github.com/tenantlimit/tenantlimit/policy"
)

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

	// A real server would read this from its secret store.
	secret := rand.Text()
	authorize, err := admin.BearerTokens(admin.Token{Name: "on-call", Secret: secret, Access: admin.Write})
	if err != nil {
		log.Fatal(err)
	}
	handler, err := admin.New(limiter, authorize)
	if err != nil {
		log.Fatal(err)
	}
	defer handler.Close()

	// Serve this mux on a port that only operators can reach.
	mux := http.NewServeMux()
	mux.Handle("/limits/", handler)
	// Output:
}
