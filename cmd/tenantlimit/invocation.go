package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// An invocation is one run of a command. The command adds its flags, and then
// asks for its arguments.
type invocation struct {
	*flag.FlagSet
	ctx            context.Context
	args           []string
	env            func(string) string
	stdout, stderr io.Writer
	json           bool

	// These make the request, if the command asks a server.
	base    string
	query   url.Values
	body    []byte
	timeout time.Duration
	// reply is the body of the response.
	reply []byte
}

func newInvocation(ctx context.Context, args []string, env func(string) string, stdout, stderr io.Writer) *invocation {
	in := &invocation{FlagSet: flag.NewFlagSet("", flag.ContinueOnError), ctx: ctx, args: args, env: env, stdout: stdout, stderr: stderr, query: url.Values{}, timeout: 30 * time.Second}
	in.SetOutput(io.Discard)
	in.BoolVar(&in.json, "json", false, "")
	return in
}

// numberFlag adds a flag whose value is a whole decimal number.
func (in *invocation) numberFlag(name string, set func(int64)) {
	in.Func(name, "", func(value string) error {
		n, err := strconv.ParseInt(strings.ReplaceAll(value, "_", ""), 10, 64)
		if err != nil {
			return errors.New("write a whole number, like 6000 or 6_000")
		}
		set(n)
		return nil
	})
}

// parse sets the flags, and returns the other arguments. Package flag stops at the first of
// those, so it is run again after each. A "--" therefore covers only the next argument, and
// flags can follow an id that starts with a dash.
func (in *invocation) parse() (values []string, err error) {
	for rest := in.args; ; rest = in.Args()[1:] {
		switch err := in.Parse(rest); {
		case errors.Is(err, flag.ErrHelp):
			return nil, err
		case err != nil:
			return nil, usageError(err.Error())
		case in.NArg() == 0:
			return values, nil
		}
		values = append(values, in.Arg(0))
	}
}

// arguments parses the command line, where flags may come anywhere, and returns
// one value for each name. A name in brackets is optional. For TENANT, the value
// is "" with --anonymous. For FILE, it is the server's address with --url.
func (in *invocation) arguments(names ...string) ([]string, error) {
	var anonymous bool
	tenantAt := slices.Index(names, "TENANT")
	if tenantAt >= 0 {
		in.BoolVar(&anonymous, "anonymous", false, "")
	}
	values, err := in.parse()
	if err != nil {
		return nil, err
	}
	if slices.Contains(names, "FILE") && in.base != "" {
		values = slices.Insert(values, 0, in.base)
	}
	if i := slices.Index(values, ""); i >= 0 && i < len(names) {
		return nil, usageError(names[i] + " is empty")
	}
	if anonymous && len(values) >= tenantAt {
		values = slices.Insert(values, tenantAt, "")
	}
	switch {
	case len(values) > len(names):
		return nil, usageError(fmt.Sprintf("unexpected argument %q", values[len(names)]))
	case len(values) < len(names) && names[len(values)][0] != '[':
		return nil, usageError(names[len(values)] + " is missing")
	}
	return append(values, make([]string, len(names)-len(values))...), nil
}
