//go:build unix

package etcd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/embed"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy"
)

const (
	tenantHeader = "tenant"
	smallKey     = "small"
	smallSize    = 64

	// The keys from largeStart up to largeEnd hold 5 MB in all.
	largeStart, largeEnd = "large/", "large0"
	largeKeys, largeSize = 500, 10_000
)

type serverConfig struct{ Dir, Mode string }

type serverReport struct {
	Places  int   // This is the limit at the end of the measurement.
	PeakRSS int64 // This is in bytes.
}

// serve reads a serverConfig, and answers with etcd's address. Then it reads a schedule, and
// answers with a serverReport when that ends. It serves until its input closes.
func serve(in *json.Decoder, out *json.Encoder) error {
	var c serverConfig
	if err := in.Decode(&c); err != nil {
		return err
	}
	config := etcdConfig(c.Dir)
	var limiter *tenantlimit.Limiter
	if c.Mode != noLimiter {
		var err error
		limiter, err = newLimiter(c.Mode)
		if err != nil {
			return err
		}
		defer limiter.Close()
		config.GRPCAdditionalServerOptions = []grpc.ServerOption{
			grpc.ChainUnaryInterceptor(limiter.UnaryServerInterceptor()),
			grpc.ChainStreamInterceptor(limiter.StreamServerInterceptor()),
		}
	}
	etcd, err := embed.StartEtcd(config)
	if err != nil {
		return err
	}
	defer etcd.Close()
	<-etcd.Server.ReadyNotify()
	if err := fill(etcd); err != nil {
		return err
	}
	if err := out.Encode(etcd.Clients[0].Addr().String()); err != nil {
		return err
	}

	var s schedule
	if err := in.Decode(&s); err != nil {
		return err
	}
	time.Sleep(time.Until(s.End))
	var report serverReport
	if limiter != nil {
		report.Places = limiter.CapacityStatus().Places
	}
	report.PeakRSS, err = peakRSS()
	if err != nil {
		return err
	}
	if err := out.Encode(report); err != nil {
		return err
	}
	if err := in.Decode(new(struct{})); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// etcdConfig returns the configuration of a cluster of one, on free loopback ports.
func etcdConfig(dir string) *embed.Config {
	loopback := []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	c := embed.NewConfig()
	c.Dir = dir
	c.ListenClientUrls, c.AdvertiseClientUrls = loopback, loopback
	c.ListenPeerUrls, c.AdvertisePeerUrls = loopback, loopback
	c.InitialCluster = c.InitialClusterFromName(c.Name)
	c.EnableGRPCGateway = false
	// At the default level, etcd would spend time on a warning for every slow call.
	c.LogLevel = "error"
	return c
}

func newLimiter(mode string) (*tenantlimit.Limiter, error) {
	concurrency := int64(policy.Auto)
	if mode != "auto" {
		var err error
		concurrency, err = strconv.ParseInt(mode, 10, 64)
		if err != nil {
			return nil, fmt.Errorf("a mode is none, auto or a number: %w", err)
		}
	}
	policies, err := policy.NewSet(policy.Config{
		Default:  policy.Policy{Budget: policy.PerSecond(10_000_000)}, // No tenant can reach this budget.
		Capacity: policy.Capacity{Concurrency: concurrency},
	})
	if err != nil {
		return nil, err
	}
	// Headers have a cost of their own, which BenchmarkRPC measures. This is about the capacity.
	return tenantlimit.New(policies, tenantlimit.WithTenantFunc(tenantFromMetadata), tenantlimit.WithoutHeaders())
}

func tenantFromMetadata(ctx context.Context) (id string, ok bool) {
	values := metadata.ValueFromIncomingContext(ctx, tenantHeader)
	if len(values) == 0 {
		return "", false
	}
	return values[0], true
}

// fill writes the keys that the tenants read. It goes around gRPC, so the limiter learns nothing from it.
func fill(etcd *embed.Etcd) error {
	puts := []*etcdserverpb.PutRequest{{Key: []byte(smallKey), Value: make([]byte, smallSize)}}
	for i := range largeKeys {
		puts = append(puts, &etcdserverpb.PutRequest{Key: fmt.Append(nil, largeStart, i), Value: make([]byte, largeSize)})
	}
	for _, put := range puts {
		if _, err := etcd.Server.Put(context.Background(), put); err != nil {
			return err
		}
	}
	return nil
}

func peakRSS() (bytes int64, err error) {
	var usage syscall.Rusage
	err = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	bytes = int64(usage.Maxrss) //nolint:unconvert // The field is narrower on 32-bit systems.
	if runtime.GOOS != "darwin" {
		bytes *= 1024 // Other systems count in kibibytes.
	}
	return bytes, err
}
