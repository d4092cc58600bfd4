package httplimit_test

import (
	"bufio"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
)

func TestARequestWhoseClientHangsUpLeavesTheQueue(t *testing.T) {
	for name, request := range map[string]string{
		"no body":         rawPost + "\r\n",
		"a small body":    rawPost + "Content-Length: 2\r\n\r\nhi",
		"64 KB":           rawPost + "Content-Length: 65536\r\n\r\n" + large[:65536],
		"half a body":     rawPost + "Content-Length: 4\r\n\r\nhi",
		"an offer of h2c": rawPost + "Connection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: 2\r\n\r\nhi",
		"chunked":         rawChunked + "2\r\nhi\r\n0\r\n\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			l := harness.New(t, onePlace)
			server := serve(t, l, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("it was handled") }))
			defer takeThePlace(t, l)()
			conn := dial(t, server)
			_, err := io.WriteString(conn, request)
			require.NoError(t, err)
			require.Eventually(t, func() bool { return l.CapacityStatus().Waiting == 1 }, 5*time.Second, time.Millisecond)

			require.NoError(t, conn.Close())
			require.Eventually(t, func() bool { return l.CapacityStatus().Waiting == 0 }, 5*time.Second, time.Millisecond)
			server.Close()
			usage, err := l.Usage(t.Context(), tenantlimit.Call{})
			require.NoError(t, err)
			assert.EqualValues(t, 99, usage.Budgets[0].Remaining, "it is not charged")
		})
	}
}

func TestARefusedRequestIsNotAskedForItsBody(t *testing.T) {
	l := harness.New(t, "default: {limit: 99, window: 1h}\ncapacity: {concurrency: 1, wait: 50ms}")
	defer takeThePlace(t, l)()
	conn := dial(t, serve(t, l, ok))
	_, err := io.WriteString(conn, rawPost+"Expect: 100-continue\r\nContent-Length: 2\r\n\r\n")
	require.NoError(t, err)
	status, err := bufio.NewReader(conn).ReadString('\n')
	require.NoError(t, err)
	assert.Contains(t, status, "429")
}
