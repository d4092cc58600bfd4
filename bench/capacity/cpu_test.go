package capacity

import (
	"bufio"
	"context"
	"crypto/sha256"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
)

var (
	duration    = flag.Duration("duration", 3*time.Second, "how long each row of the CPU sweep lasts")
	servePlaces = flag.Int64("serve", -1, "be the server, with this many places")
)

// These are the CPU times of the calls.
const (
	quietCall = 2 * time.Millisecond
	shortCall = 5 * time.Millisecond
	longCall  = 240 * time.Millisecond
)

func TestMain(m *testing.M) {
	flag.Parse()
	if *servePlaces >= 0 {
		log.Fatal(serve(*servePlaces))
	}
	m.Run()
}

func hash(rounds int) (sum [sha256.Size]byte) {
	for range rounds {
		sum = sha256.Sum256(sum[:])
	}
	return sum
}

// roundsPerMillisecond takes the best of many short tries, since some will have been interrupted.
func roundsPerMillisecond() int {
	const rounds = 10_000
	best := time.Hour
	for range 100 {
		start := time.Now()
		hash(rounds)
		best = min(best, time.Since(start))
	}
	return int(rounds * time.Millisecond / best)
}

// A hasher hashes for as many rounds as the request says.
type hasher struct{ testpb.UnimplementedEchoServer }

func (hasher) Unary(_ context.Context, request *testpb.Note) (*testpb.Note, error) {
	rounds, err := strconv.Atoi(request.GetText())
	if err != nil {
		return nil, err
	}
	return &testpb.Note{Text: fmt.Sprintf("%x", hash(rounds))}, nil
}

func authenticate(ctx context.Context) (context.Context, error) {
	tenant, err := auth.AuthFromMD(ctx, "bearer")
	return tenantlimit.ContextWithTenant(ctx, tenant), err
}

// serve prints its address, and serves until its standard input closes.
func serve(places int64) error {
	limiter, err := newLimiter(places)
	if err != nil {
		return err
	}
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(auth.UnaryServerInterceptor(authenticate), limiter.UnaryServerInterceptor()))
	testpb.RegisterEchoServer(server, hasher{})
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		server.Stop()
	}()
	fmt.Println(listener.Addr())
	return server.Serve(listener)
}

// startServer returns the address of a server that stops when the test ends.
func startServer(t *testing.T, procs int, places int64) string {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-serve", fmt.Sprint(places))
	cmd.Env = append(os.Environ(), fmt.Sprint("GOMAXPROCS=", procs))
	cmd.Stderr = t.Output()
	// The pipe closes if this process dies, so the server cannot outlive it.
	_, err := cmd.StdinPipe()
	require.NoError(t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	address, err := bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err)
	return strings.TrimSpace(address)
}

// connect returns a client whose connection has carried a call.
func connect(t *testing.T, address string) testpb.EchoClient {
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, conn.Close()) })
	client := testpb.NewEchoClient(conn)
	require.NoError(t, callHasher(t.Context(), client, "first", 0))
	return client
}

func callHasher(ctx context.Context, client testpb.EchoClient, tenant string, rounds int) error {
	ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+tenant)
	_, err := client.Unary(ctx, &testpb.Note{Text: strconv.Itoa(rounds)})
	return err
}

// A cpuCase is one row of the sweep.
type cpuCase struct {
	procs  int
	places int64
	// mixed makes one in ten of the loud tenant's calls long.
	mixed                bool
	roundsPerMillisecond int
}

func (c cpuCase) play(t *testing.T) result {
	address := startServer(t, c.procs, c.places)
	quiet, loud := connect(t, address), connect(t, address)
	return load{
		duration:    *duration,
		quietRate:   0.1 / quietCall.Seconds(),
		loudCallers: 32,
		loudStart:   200 * time.Millisecond,
		call: func(ctx context.Context, tenant string, random *rand.Rand) (time.Duration, error) {
			client, work := loud, shortCall
			switch {
			case tenant != loudTenant:
				client, work = quiet, quietCall
			case c.mixed && random.IntN(10) == 0:
				work = longCall
			}
			return work, callHasher(ctx, client, tenant, int(work.Milliseconds())*c.roundsPerMillisecond)
		},
	}.play(t.Context())
}

func TestCPUSweep(t *testing.T) {
	if !*sweep {
		t.Skip("needs -sweep")
	}
	rounds := roundsPerMillisecond()
	for _, name := range []string{"mixed", "short"} {
		for _, procs := range []int{1, 2} {
			printHeading(fmt.Sprintf("GOMAXPROCS=%d, %s", procs, name))
			for _, places := range []int64{1, 2, 3, 4, 16, noCapacity} {
				t.Run(fmt.Sprintf("%s/procs=%d/places=%d", name, procs, places), func(t *testing.T) {
					c := cpuCase{procs: procs, places: places, mixed: name == "mixed", roundsPerMillisecond: rounds}
					r := c.play(t)
					require.Positive(t, r.busy, "the server served no call")
					printRow(places, r, procs)
				})
			}
		}
	}
}
