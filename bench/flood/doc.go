// Package flood measures what a tenant that has spent its budget still costs a server, and a
// quiet tenant on it. Run it with `make flood`, on an idle Linux machine.
//
// The server is a process of its own with one CPU, and so is the loud tenant, unless it shares the
// quiet one's connection. So is a gateway or proxy, whose CPU is not counted. The quiet tenant
// starts after the flood. Each figure is over three seconds, in which the quiet tenant makes 600 calls.
package flood
