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
	l := harness.New(t, onePlace)
	server := serve(t, l, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("it was handled") }))
	defer takeThePlace(t, l)()
	conn := dial(t, server)
	_, err := io.WriteString(conn, rawPost+"\r\n")
	require.NoError(t, err)
	awaitWaiting(t, l, 1)

	require.NoError(t, conn.Close())
	awaitWaiting(t, l, 0)
	server.Close()
	usage, err := l.Usage(t.Context(), tenantlimit.Call{})
	require.NoError(t, err)
	assert.EqualValues(t, 99, usage.Budgets[0].Remaining, "it is not charged")
}

func awaitWaiting(t *testing.T, l *harness.Limiter, calls int) {
	t.Helper()
	require.Eventually(t, func() bool { return l.CapacityStatus().Waiting == calls }, 20*time.Second, time.Millisecond)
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
