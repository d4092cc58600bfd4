// Quota is an HTTP server that sells tokens by the month, with no Redis. Stop it and
// start it again, and each tenant's usage and top-ups are still there. With -month, it prints
// what to bill for that month.
package main

import (
	"context"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"
	_ "time/tzdata" // A plan's zone must load even on a machine with no zone database.

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/httplimit"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/policy/policyfile"
	"github.com/tenantlimit/tenantlimit/store/filestore"
)

//go:embed limits.yaml
var limits []byte

func main() {
	path := flag.String("file", filepath.Join(os.TempDir(), "tenantlimit-quota.usage"), "where usage is kept")
	address := flag.String("listen", "127.0.0.1:0", "the address to serve on")
	month := flag.String("month", "", "print what to bill for a month, such as 2027-01, and exit")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *path, *address, *month)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, path, address, month string) (err error) {
	config, err := policyfile.Parse("limits.yaml", limits)
	if err != nil {
		return err
	}
	policies, err := policy.NewSet(config)
	if err != nil {
		return err
	}
	usage, err := filestore.Open(path)
	if err != nil {
		return err
	}
	// The store closes last, and says if any usage is unsaved.
	defer func() { err = errors.Join(err, usage.Close()) }()
	limiter, err := tenantlimit.New(policies, tenantlimit.WithStore(usage))
	if err != nil {
		return err
	}
	defer limiter.Close()

	if month != "" {
		return printBill(ctx, limiter, month)
	}
	fmt.Println("Usage is kept in", path)
	for total, err := range limiter.Totals(ctx) {
		if err != nil {
			return err
		}
		fmt.Printf("%s has used %d tokens, and renews at %s\n", total.Tenant, total.Current.Used, total.Current.End.Format(time.RFC3339))
	}
	mux := http.NewServeMux()
	mux.Handle("/", httplimit.Middleware(limiter)(http.HandlerFunc(shout)))
	// This route is not limited, so that a tenant with nothing left can reach it.
	mux.Handle("POST /top-up", topUp(limiter))
	return serve(ctx, address, authenticate(mux))
}

// printBill prints a line for each period whose last day is in month.
func printBill(ctx context.Context, limiter *tenantlimit.Limiter, month string) error {
	first, err := time.Parse("2006-01", month)
	if err != nil {
		return fmt.Errorf("-month must be like 2027-01: %w", err)
	}
	for total, err := range limiter.MonthTotals(ctx, first.Year(), first.Month()) {
		if err != nil {
			return err
		}
		state := "not final yet"
		if total.Final {
			state = "final"
		}
		fmt.Printf("%s: %d %s from %s to %s, %s\n",
			total.Tenant, total.Used, total.Unit, total.Start.Format(time.RFC3339), total.End.Format(time.RFC3339), state)
	}
	return nil
}

// topUp adds 100 tokens to the caller's month. A real one would take payment first.
func topUp(limiter *tenantlimit.Limiter) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := limiter.Grant(r.Context(), limiter.Identify(r.Context(), "", nil), "monthly", 100); err != nil {
			log.Print(err)
			http.Error(w, "the top-up was not confirmed", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "100 tokens were added to this month")
	}
}

// serve returns once ctx has ended, and the calls in flight have too.
func serve(ctx context.Context, address string, handler http.Handler) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	fmt.Println("acme has 50 tokens a month. Spend some, then press Ctrl-C and run this again:")
	fmt.Printf("  curl -i -H 'Authorization: Bearer acme-token' -d 'text=each of these ten words costs the tenant one token' http://%s\n", listener.Addr())
	fmt.Println("To buy 100 more for this month:")
	fmt.Printf("  curl -X POST -H 'Authorization: Bearer acme-token' http://%s/top-up\n", listener.Addr())
	server := &http.Server{Handler: handler, ReadTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return server.Shutdown(context.Background())
	}
}

// shout stands in for a language model. Each word is one token.
func shout(w http.ResponseWriter, r *http.Request) {
	text := r.FormValue("text")
	// A call that overdraws the plan is served, and the next one is refused. The limiter logs any fault.
	d, _ := tenantlimit.Charge(r.Context(), "tokens", int64(len(strings.Fields(text))))
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	fmt.Fprintf(w, "%s\n%d tokens left\n", strings.ToUpper(text), d.Remaining)
}

// authenticate stands in for your own.
func authenticate(next http.Handler) http.Handler {
	tenants := map[string]string{"Bearer acme-token": "acme", "Bearer globex-token": "globex"}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tenant, known := tenants[r.Header.Get("Authorization")]
		if !known {
			http.Error(w, "unknown token", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r.WithContext(tenantlimit.ContextWithTenant(r.Context(), tenant)))
	})
}
