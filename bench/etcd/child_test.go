//go:build unix

package etcd

import (
	"encoding/json"
	"log"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

// The variable roleEnv makes the test binary play one of these roles, and run no tests.
const (
	roleEnv    = "ETCD_BENCH_ROLE"
	serverRole = "server"
	loudRole   = "loud"
)

func TestMain(m *testing.M) {
	var err error
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	switch os.Getenv(roleEnv) {
	case serverRole:
		err = serve(in, out)
	case loudRole:
		err = callLoudly(in, out)
	default:
		m.Run()
	}
	if err != nil {
		log.Fatal(err)
	}
}

// A child is the test binary in another process. It reads JSON on its standard input, and answers in JSON.
type child struct {
	in  *json.Encoder
	out *json.Decoder
}

// startChild starts a process, which is killed when the test ends.
func startChild(t *testing.T, role string, env ...string) child {
	binary, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), binary)
	cmd.Env = append(os.Environ(), roleEnv+"="+role)
	cmd.Env = append(cmd.Env, env...)
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // The error says only that the process was killed.
	return child{in: json.NewEncoder(in), out: json.NewDecoder(out)}
}
