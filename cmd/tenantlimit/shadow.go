package main

import (
	"fmt"
	"net/http"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
)

// shadow fails if the list is incomplete, so that a script does not take it for everyone.
func shadow(in *invocation) error {
	startAgain := in.Bool("clear", false, "")
	if err := in.parseRemote("rule"); err != nil {
		return err
	}
	if *startAgain {
		return clearShadow(in)
	}
	list, err := ask(in, http.MethodGet, "shadow", (*invocation).printShadow)
	if err == nil && !list.Complete {
		return fmt.Errorf("the list is incomplete: %d shadow-denied calls are not in it. A node lists %d pairs of tenant and rule, and no id over 512 bytes",
			list.Unlisted, list.MaxEntries)
	}
	return err
}

func clearShadow(in *invocation) error {
	if in.query.Has("rule") {
		return usageError("--clear empties the whole list, and takes no --rule")
	}
	_, err := ask(in, http.MethodDelete, "shadow", func(in *invocation, list adminapi.Shadow) {
		in.printf("The shadow list on node %s is cleared.\n", list.Node)
	})
	return err
}

func (in *invocation) printShadow(list adminapi.Shadow) {
	tenants := map[string]bool{}
	rows := [][]string{{"TENANT", "RULE", "COUNT", "LAST"}}
	for _, e := range list.Entries {
		tenants[e.ID()] = true
		rows = append(rows, []string{e.Name(), e.Rule, fmt.Sprint(e.Count), adminapi.Timestamp(e.Last)})
	}
	if len(tenants) > 0 {
		in.printTable(rows)
		in.printf("\n")
	}
	in.printf("Tenants that would have been refused on node %s since %s: %d.\n", list.Node, adminapi.Timestamp(list.Since), len(tenants))
	if list.Warning != "" {
		in.printf("%s\n", list.Warning)
	}
}
