package clients_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/pace"
)

// lostFromBatch has 32 workers send 20 calls each, against 10 a second.
func lostFromBatch(t *testing.T, option grpc.DialOption) int64 {
	client := harness.ServeInBubble(t, harness.New(t, "default: {limit: 10, window: 1s}").Limiter).Client(option)
	var lost atomic.Int64
	var workers sync.WaitGroup
	for range 32 {
		workers.Go(func() {
			for range 20 {
				if call(t, client, "acme") != codes.OK {
					lost.Add(1)
				}
			}
		})
	}
	workers.Wait()
	return lost.Load()
}

func TestABatchNeedsAPacer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.Positive(t, lostFromBatch(t, grpc.WithDefaultServiceConfig(serviceConfig)))
		assert.Zero(t, lostFromBatch(t, grpc.WithChainUnaryInterceptor(pace.New().UnaryClientInterceptor())))
	})
}
