package redistest

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// StartTLS returns a running server that also listens for TLS, and the options
// of a client that connects that way.
func StartTLS(tb testing.TB, config ...string) (*Server, *redis.Options) {
	tb.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(tb, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(tb, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(tb, err)

	both := slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
	)
	file, port := filepath.Join(tb.TempDir(), "server.pem"), FreePort(tb)
	require.NoError(tb, os.WriteFile(file, both, 0o600))
	roots := x509.NewCertPool()
	require.True(tb, roots.AppendCertsFromPEM(both))

	listening := []string{"tls-port " + port, "tls-cert-file " + file, "tls-key-file " + file, "tls-auth-clients no"}
	server := Start(tb, slices.Concat(listening, config)...)
	server.Do("ping") // A server answers only once it listens on both ports.
	return server, &redis.Options{Addr: "127.0.0.1:" + port, TLSConfig: &tls.Config{RootCAs: roots}}
}
