package main

import (
	"fmt"
	"io"
	"net"
)

const banner = `gRPC     %[1]s
HTTP     %[2]s
policy   %[3]s (edit it while the server runs)
store    %[6]s
metrics  %[4]s

# Call as acme. The X-Ratelimit headers show its budget.
curl -si -H 'Authorization: Bearer acme-token' '%[5]s/v1/search?text=anvil'

# Spend the rest, and get 429s.
for i in 1 2 3 4 5 6; do curl -s -o /dev/null -w '%%{http_code}\n' -H 'Authorization: Bearer acme-token' '%[5]s/v1/search'; done

# A refusal says when to come back, in Retry-After.
curl -si -H 'Authorization: Bearer acme-token' '%[5]s/v1/search'

# Other tenants are untouched. A stream counts as one call.
curl -si -H 'Authorization: Bearer globex-token' '%[5]s/v1/reports/export'

# Calls with no token share one budget.
curl -si '%[5]s/v1/search?text=rope'

# Exempt methods are never limited.
curl -si -H 'Authorization: Bearer acme-token' '%[5]s/v1/status'
`

const scrapeHint = `
# Every decision is counted.
curl -s '%s/metrics' | grep '^ratelimit_decisions'
`

func printBanner(out io.Writer, grpcAddr, httpAddr net.Addr, policyPath, store string, m metrics) {
	url := "http://" + reachable(httpAddr)
	text := fmt.Sprintf(banner, grpcAddr, httpAddr, policyPath, m.description, url, store)
	if m.handler != nil {
		text += fmt.Sprintf(scrapeHint, url)
	}
	fmt.Fprint(out, text)
}
