package overload

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
)

const (
	tenantHeader = "x-tenant"
	// The flood is about three times what the servers can do, and ends before it has spent its budget.
	quietTenants, quietRate, loudRate = 10, 5, 2500
	floodOnset, floodLength           = 2 * time.Second, 10 * time.Second
	// Calls are measured from this long after the onset.
	floodSettling = 3 * time.Second
)

var floodPort = flag.Int("flood-port", 0, "be the client of the test server on this loopback port")

// TestMain lets the test binary be its own client. In the server's process, the
// client would wait in the same scheduler as the handlers, and so send less.
func TestMain(m *testing.M) {
	flag.Parse()
	if *floodPort == 0 {
		os.Exit(m.Run())
	}
	if err := runClient(fmt.Sprint("127.0.0.1:", *floodPort)); err != nil {
		log.Fatal(err)
	}
}

// A report is what the client saw.
type report struct {
	Served   float64       // This is the share of the quiet tenants' calls.
	P99      time.Duration // This is of the quiet tenants' calls that were served.
	LoudRate float64       // So many of the loud tenant's calls were served each second.
	Refused  int           // This counts every tenant's calls, from the very start.
}

type client struct {
	start time.Time
	calls sync.WaitGroup

	mu                             sync.Mutex
	quietSent, loudServed, refused int
	latencies                      []time.Duration
}

// runClient gives each tenant a connection, sends the traffic, and prints a report as JSON.
func runClient(address string) error {
	c := &client{start: time.Now()}
	for i := range quietTenants + 1 {
		conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
		if err != nil {
			return err
		}
		defer conn.Close()
		c.calls.Go(func() { c.send(testpb.NewEchoClient(conn), i) })
	}
	c.calls.Wait()

	r := report{
		Served:   float64(len(c.latencies)) / float64(c.quietSent),
		LoudRate: float64(c.loudServed) / (floodLength - floodSettling).Seconds(),
		Refused:  c.refused,
	}
	if len(c.latencies) > 0 {
		slices.Sort(c.latencies)
		r.P99 = c.latencies[len(c.latencies)*99/100]
	}
	return json.NewEncoder(os.Stdout).Encode(r)
}

// send makes a tenant's calls at random times, whatever the answers.
func (c *client) send(echo testpb.EchoClient, tenant int) {
	quiet := tenant < quietTenants
	rate, due := float64(quietRate), time.Duration(0)
	if !quiet {
		rate, due = loudRate, floodOnset
	}
	ctx := metadata.AppendToOutgoingContext(context.Background(), tenantHeader, fmt.Sprint("tenant", tenant))
	random := rand.New(rand.NewPCG(7, uint64(tenant)))
	for due < floodOnset+floodLength {
		time.Sleep(due - time.Since(c.start))
		measured := due >= floodOnset+floodSettling
		c.calls.Go(func() { c.call(ctx, echo, quiet, measured) })
		due += time.Duration(random.ExpFloat64() / rate * float64(time.Second))
	}
}

func (c *client) call(ctx context.Context, echo testpb.EchoClient, quiet, measured bool) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	began := time.Now()
	_, err := echo.Unary(ctx, &testpb.Note{})
	took := time.Since(began)

	c.mu.Lock()
	defer c.mu.Unlock()
	if status.Code(err) == codes.ResourceExhausted {
		c.refused++
	}
	switch {
	case !measured:
	case quiet && err == nil:
		c.quietSent++
		c.latencies = append(c.latencies, took)
	case quiet:
		c.quietSent++
	case err == nil:
		c.loudServed++
	}
}
