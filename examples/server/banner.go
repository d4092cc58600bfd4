package main

import (
	"fmt"
	"io"
)

const banner = `gRPC     %[1]s
HTTP     %[2]s
policy   %[3]s (edit it while the server runs)
store    %[6]s
metrics  %[4]s
admin    %[7]s (a browser asks for the token as its password)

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

# Each word of an answer is a token, and each user has 25. Ann's third answer is cut short, and her fourth refused.
for i in 1 2 3 4; do curl -s -w 'HTTP %%{http_code}\n' -H 'Authorization: Bearer ann-token' '%[5]s/v1/ask'; done

# Bob, also of globex, has his own.
curl -s -H 'Authorization: Bearer bob-token' '%[5]s/v1/ask?text=rope'
`

const scrapeHint = `
# Every decision is counted.
curl -s '%s/metrics' | grep '^ratelimit_decisions'
`

const adminHint = `
# See who is throttled, and raise a limit for ten minutes.
export TENANTLIMIT_URL=%s%s
go run ./cmd/tenantlimit top
go run ./cmd/tenantlimit set acme --limit 100 --for 10m --reason 'trying it out'

# See one user's tokens, and give them back.
go run ./cmd/tenantlimit get globex --key user=ann
go run ./cmd/tenantlimit reset globex --key user=ann
`

// printBanner shows the admin token only if it was made up, and so is not known.
func printBanner(out io.Writer, ls listeners, policyPath, store, madeUpToken string, m metrics) {
	adminURL := "http://" + reachable(ls.admin.Addr()) + "/"
	url := "http://" + reachable(ls.http.Addr())
	text := fmt.Sprintf(banner, ls.grpc.Addr(), ls.http.Addr(), policyPath, m.description, url, store, adminURL)
	if m.handler != nil {
		text += fmt.Sprintf(scrapeHint, url)
	}
	if madeUpToken != "" {
		madeUpToken = " TENANTLIMIT_TOKEN=" + madeUpToken
	}
	fmt.Fprint(out, text+fmt.Sprintf(adminHint, adminURL, madeUpToken))
}
