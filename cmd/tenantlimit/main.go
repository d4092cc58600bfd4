// Tenantlimit checks policy files, and inspects and changes the limits of a
// running server through its admin routes. Run it with no arguments for help.
//
// It exits 2 for a mistake on the command line. In set, --until TIME can replace --for.
// With --method, get, reset and grant cover only the budgets that the method meets. Without
// --plan, they use the plan that the tenant's latest call on that node named, or none if
// there was no call in the last minute. A --key must be one that the tenant's rules name,
// and its value cannot be empty, so a budget that keys share is never reset.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
)

const help = `Usage: tenantlimit COMMAND [ARGUMENTS] [--json]

On a policy file:
  check FILE                    report mistakes and warnings; exit 1 on a mistake
  explain FILE TENANT [METHOD]  show the budgets that apply [--plan NAME]

On a running server:
  health                        is it throttling, full or failing? Exits 1 if a part is failing
  top                           the most refused tenants [--by calls|time|places] [-n 20]
  get TENANT                    budgets, usage, time and peaks
                                [--method M] [--address IP] [--plan NAME] [--key user=ann]
  explain --url URL TENANT [METHOD]
                                the budgets that apply there, with overrides and tenants set from code
  set TENANT --for 2h --reason TEXT
                                override with --limit N, --window 1m, --block or --unlimited,
                                or cap its calls in flight on each node with --concurrency N;
                                for one rule or one of its keys [--rule NAME [--key user=ann]];
                                --this-node changes only the node at the URL, and works without Redis
  clear TENANT                  end an override now [--rule NAME [--key user=ann, or as listed]] [--this-node];
                                it ends the cap too: for just one, give --rule main or --rule concurrency
  overrides                     list the overrides in force
  reset TENANT                  give back what is spent, and leave the bill as it is [--rule NAME]
                                [--method M] [--address IP] [--plan NAME] [--key user=ann]
  grant TENANT --rule NAME --units N --reason TEXT
                                add room to the period under way; it takes the flags of reset
  totals --month 2027-01        what to bill: each period whose last day is in that month, as CSV;
                                writes nothing and exits 1 if the list is cut off, or if usage
                                was lost [--allow-incomplete] [--key-values]
  totals [--last]               the same for the periods under way, or those before;
                                for billing, use --month
  shadow                        every tenant that a shadow budget would have refused [--rule NAME];
                                exits 1 if the list is incomplete; --clear starts it again
  suggest                       print a policy made from each tenant's peak usage [--headroom 1.5];
                                give --url once for each node; --output FILE replaces that file
                                in one step, and only on success

Write --anonymous in place of TENANT for calls with no tenant, and put -- before
an id that starts with a dash. Give --key once for each key's name; with it,
reset leaves the tenant's own usage alone.

Environment:
  TENANTLIMIT_URL               where the admin handler is mounted; or use --url
  TENANTLIMIT_TOKEN             the bearer token
`

type command func(*invocation) error

var callParameters = []string{"tenant", "method", "address", "plan", "key"}

var ruleParameters = append([]string{"rule"}, callParameters...)

var commands = map[string]command{
	"check": check, "explain": explain, "health": health, "shadow": shadow, "set": set, "grant": grant, "totals": totals,
	"suggest": suggestPolicy,

	"top":       request(http.MethodGet, "top", (*invocation).printTop, "by", "n"),
	"get":       request(http.MethodGet, "tenant", func(in *invocation, t adminapi.Tenant) { in.printTenant(t) }, callParameters...),
	"overrides": request(http.MethodGet, "overrides", (*invocation).printOverrides),
	"clear":     clearOverride,
	"reset":     request(http.MethodPost, "reset", printChange("usage reset"), ruleParameters...),
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	code := run(ctx, os.Args[1:], os.Getenv, os.Stdout, os.Stderr)
	stop()
	os.Exit(code)
}

// A usageError is a mistake on the command line.
type usageError string

func (e usageError) Error() string { return string(e) }

// errReported is a failure that the command's own output shows.
var errReported = errors.New("reported")

// run returns 0 for success, 1 for failure and 2 for a mistake in args.
func run(ctx context.Context, args []string, env func(string) string, stdout, stderr io.Writer) int {
	if len(args) == 0 {
		fmt.Fprint(stderr, help)
		return 2
	}
	var err error
	switch name := args[0]; {
	case commands[name] != nil:
		err = commands[name](newInvocation(ctx, args[1:], env, stdout, stderr))
	case name == "help" || name == "-h" || name == "--help":
		err = flag.ErrHelp
	default:
		err = usageError(fmt.Sprintf("%q is not a command", name))
	}

	switch _, misused := errors.AsType[usageError](err); {
	case err == nil:
		return 0
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprint(stdout, help)
		return 0
	case errors.Is(err, errReported):
		return 1
	case misused:
		fmt.Fprintf(stderr, "tenantlimit: %s\nRun `tenantlimit help` for usage.\n", escapeControls(err.Error()))
		return 2
	default:
		fmt.Fprintln(stderr, "tenantlimit:", escapeControls(err.Error()))
		return 1
	}
}
