//go:build unix

package etcd

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit"
)

const (
	quietTenants  = 5
	quietInterval = time.Second / 120
	quietTimeout  = 5 * time.Second

	putLoad, putCallers     = "put", 256
	rangeLoad, rangeCallers = "range", 64
)

// dial returns a plain gRPC connection, because etcd's own client would hide refusals by retrying.
func dial(address string) (*grpc.ClientConn, error) {
	return grpc.NewClient(address,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(2*largeKeys*largeSize)))
}

func isRefusal(err error) bool {
	_, ok := tenantlimit.FromError(err)
	return ok
}

// quietCalls are the quiet tenants' calls that began in one part of a run.
type quietCalls struct {
	sent, refused int
	latencies     []time.Duration // These are of the calls that were served.
	fault         string
}

func (q *quietCalls) record(took time.Duration, err error) {
	q.sent++
	switch {
	case err == nil:
		q.latencies = append(q.latencies, took)
	case isRefusal(err):
		q.refused++
	case status.Code(err) != codes.DeadlineExceeded:
		q.fault = err.Error()
	}
}

// percentile returns a latency in milliseconds.
func (q *quietCalls) percentile(p int) float64 {
	if len(q.latencies) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(q.latencies))
	return sorted[(len(sorted)-1)*p/100].Seconds() * 1000
}

// callQuietly plays the quiet tenants, each on its own connection. It returns their calls
// before the loud tenant began, and during the measurement.
func callQuietly(t *testing.T, address string, s schedule) (alone, loaded quietCalls) {
	var clients []etcdserverpb.KVClient
	for range quietTenants {
		conn, err := dial(address)
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		conn.Connect()
		clients = append(clients, etcdserverpb.NewKVClient(conn))
	}

	var mu sync.Mutex
	var calls sync.WaitGroup
	for i := range int(s.End.Sub(s.Calm) / quietInterval) {
		due := s.Calm.Add(time.Duration(i) * quietInterval)
		time.Sleep(time.Until(due))
		calls.Go(func() {
			tenant := i % quietTenants
			ctx, cancel := context.WithTimeout(t.Context(), quietTimeout)
			defer cancel()
			ctx = metadata.AppendToOutgoingContext(ctx, tenantHeader, fmt.Sprint("quiet-", tenant))
			began := time.Now()
			_, err := clients[tenant].Range(ctx, &etcdserverpb.RangeRequest{Key: []byte(smallKey)})
			took := time.Since(began)

			mu.Lock()
			defer mu.Unlock()
			switch {
			case began.Add(took).Before(s.Loud):
				alone.record(took, err)
			case !due.Before(s.Measure):
				loaded.record(took, err)
			}
		})
	}
	calls.Wait()
	return alone, loaded
}

type loudConfig struct {
	Address, Load string
	Schedule      schedule
}

// A loudReport counts the loud tenant's calls that ended during the measurement.
type loudReport struct {
	Served, Refused int
	Fault           string
}

func (r *loudReport) record(err error) {
	switch {
	case err == nil:
		r.Served++
	case isRefusal(err):
		r.Refused++
	default:
		r.Fault = err.Error()
	}
}

// callLoudly reads a loudConfig, plays the loud tenant on one connection, and answers with a loudReport.
func callLoudly(in *json.Decoder, out *json.Encoder) error {
	var c loudConfig
	if err := in.Decode(&c); err != nil {
		return err
	}
	conn, err := dial(c.Address)
	if err != nil {
		return err
	}
	defer conn.Close()
	client := etcdserverpb.NewKVClient(conn)
	callers, call := putCallers, putSmall
	if c.Load == rangeLoad {
		callers, call = rangeCallers, readLarge
	}

	// The calls have no deadline, so that none fails before the end.
	ctx, cancel := context.WithCancel(metadata.AppendToOutgoingContext(context.Background(), tenantHeader, "loud"))
	time.AfterFunc(time.Until(c.Schedule.End), cancel)
	time.Sleep(time.Until(c.Schedule.Loud))

	var report loudReport
	var mu sync.Mutex
	var running sync.WaitGroup
	for caller := range callers {
		running.Go(func() {
			for ctx.Err() == nil {
				err := call(ctx, client, caller)
				if ctx.Err() == nil && time.Now().After(c.Schedule.Measure) {
					mu.Lock()
					report.record(err)
					mu.Unlock()
				}
			}
		})
	}
	running.Wait()
	return out.Encode(report)
}

func putSmall(ctx context.Context, client etcdserverpb.KVClient, caller int) error {
	_, err := client.Put(ctx, &etcdserverpb.PutRequest{Key: fmt.Append(nil, "put/", caller), Value: make([]byte, smallSize)})
	return err
}

func readLarge(ctx context.Context, client etcdserverpb.KVClient, _ int) error {
	reply, err := client.Range(ctx, &etcdserverpb.RangeRequest{Key: []byte(largeStart), RangeEnd: []byte(largeEnd)})
	if err == nil && len(reply.Kvs) != largeKeys {
		return fmt.Errorf("read %d keys, not %d", len(reply.Kvs), largeKeys)
	}
	return err
}
