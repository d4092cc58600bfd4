package tenantlimit_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
)

// foreignRefusal is the refusal of a service that has some other limiter.
func foreignRefusal(t *testing.T, details ...protoadapt.MessageV1) error {
	info := &errdetails.ErrorInfo{Reason: "RATE_LIMIT_EXCEEDED", Domain: "maps.example"}
	s, err := status.New(codes.ResourceExhausted, "slow down").WithDetails(append(details, info)...)
	require.NoError(t, err)
	return s.Err()
}

func TestFromErrorAlwaysGivesAWait(t *testing.T) {
	retryIn := func(d time.Duration) error {
		return foreignRefusal(t, &errdetails.RetryInfo{RetryDelay: durationpb.New(d)})
	}
	for name, c := range map[string]struct {
		err  error
		want time.Duration
	}{
		"no RetryInfo":    {foreignRefusal(t), time.Second},
		"empty RetryInfo": {foreignRefusal(t, new(errdetails.RetryInfo)), time.Second},
		"zero":            {retryIn(0), time.Second},
		"negative":        {retryIn(-time.Minute), time.Second},
		"short":           {retryIn(time.Millisecond), time.Millisecond},
	} {
		d, ok := tenantlimit.FromError(c.err)
		assert.True(t, ok, name)
		assert.Equal(t, c.want, d.RetryAfter, name)
	}
}

func TestQuotaFailureNamesTheQuotaAndItsValue(t *testing.T) {
	l := harness.New(t, `default: {limit: 9, window: 1h, rules: [{name: few, limit: 2, window: 1h}]}`)
	l.Offer(2, tenantlimit.Call{Tenant: "acme"})
	violations := status.Convert(l.Decide(tenantlimit.Call{Tenant: "acme"}).Err()).Details()[1].(*errdetails.QuotaFailure).GetViolations()
	require.Len(t, violations, 1)
	assert.Equal(t, "few", violations[0].GetQuotaId())
	assert.EqualValues(t, 2, violations[0].GetQuotaValue())
}
