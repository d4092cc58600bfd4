package adminapi

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/duration"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

// Millis is a length of time, in milliseconds.
type Millis float64

// MillisOf puts d into the form that is sent.
func MillisOf(d time.Duration) Millis { return Millis(d.Microseconds()) / 1000 }

// String is such as "0.4ms", "250ms", "1.5s" or "480s". Long times stay in seconds, so that a column is easy to compare.
func (m Millis) String() string {
	switch {
	case m == 0:
		return "0s"
	case m < 10:
		return fmt.Sprintf("%.1fms", m)
	case m < 1000:
		return fmt.Sprintf("%.0fms", m)
	case m < 10_000:
		return fmt.Sprintf("%.1fs", m/1000)
	default:
		return fmt.Sprintf("%.0fs", m/1000)
	}
}

// Handlers is a tenant's time in this node's handlers, over about the last minute.
type Handlers struct {
	Time     Millis `json:"time_ms"`
	InFlight int64  `json:"in_flight"`
	// Methods has the one with the most time first.
	Methods []MethodTime `json:"methods,omitempty"`
}

// Longest is the method with the most time, or nil if there is none.
func (h Handlers) Longest() *MethodTime {
	if len(h.Methods) == 0 {
		return nil
	}
	return &h.Methods[0]
}

// A MethodTime is one method's part of Handlers.
type MethodTime struct {
	// Method is empty for the methods that are not listed, and for calls that name none.
	Method string `json:"method"`
	// Raw is set only if JSON cannot hold the method.
	Raw   []byte `json:"method_base64,omitempty"`
	Calls int64  `json:"calls"`
	Time  Millis `json:"time_ms"`
}

// MethodTimeOf puts a method's figures into the form that is sent.
func MethodTimeOf(method string, calls int64, spent time.Duration) MethodTime {
	return MethodTime{Method: method, Raw: raw(method), Calls: calls, Time: MillisOf(spent)}
}

// Label is for people, and has no control character.
func (m MethodTime) Label() string {
	if m.Method == "" {
		return "(other methods)"
	}
	return text.Printable(cmp.Or(string(m.Raw), m.Method))
}

// PerCall is the mean time of a call.
func (m MethodTime) PerCall() Millis { return m.Time / Millis(max(m.Calls, 1)) }

// Peaks is the most that a tenant has used since this node began to watch.
type Peaks struct {
	Since    time.Time `json:"since"`
	InFlight int64     `json:"in_flight"`
	Budgets  []Peak    `json:"budgets,omitempty"`
}

// WindowOf puts a window into the form that is sent, which is empty if there is none.
func WindowOf(window time.Duration) string {
	if window == 0 {
		return ""
	}
	return duration.Format(window)
}

// Size is such as "412 per 1m" or "9000 tokens per month".
func (p Peak) Size() string {
	size := fmt.Sprint(p.Used)
	if p.Unit != "" {
		size += " " + p.Unit
	}
	if span := cmp.Or(p.Period, WindowOf(time.Duration(p.Window))); span != "" {
		size += " per " + span
	}
	return size
}

// Notes lists what is unusual about p.
func (p Peak) Notes() string {
	var notes []string
	if p.Split {
		notes = append(notes, "of the busiest key")
	}
	if p.CutOff {
		notes = append(notes, fmt.Sprintf("cut off by the limit of %d", p.Limit))
	}
	return strings.Join(notes, ", ")
}

// A Suspect is a tenant whose slow calls may be what other tenants' calls wait for.
type Suspect struct {
	Who
	// Slowest is the method that takes the time.
	Slowest MethodTime `json:"slowest"`
	// OthersPerCall is how long the other tenants' slow calls take.
	OthersPerCall Millis `json:"others_per_call_ms"`
	// Concurrency is a cap to try.
	Concurrency int64 `json:"concurrency"`
}

// Finding says what was seen. It is no proof, since the limiter cannot see what a handler waits for.
func (s Suspect) Finding() string {
	return fmt.Sprintf("%s may be slowing the server: its calls to %s take %s each, %s in all, while other tenants' take %s.",
		s.Name(), s.Slowest.Label(), s.Slowest.PerCall(), s.Slowest.Time, s.OthersPerCall)
}

// Command is the command line that caps the tenant.
func (s Suspect) Command() string {
	return fmt.Sprintf("tenantlimit set %s --concurrency %d --for 1h --reason 'slow calls'", s.argument(), s.Concurrency)
}

// argument names w on the command line, and is safe to paste into a shell.
func (w Who) argument() string {
	id := w.ID()
	switch {
	case id == "":
		return "--anonymous"
	case strings.HasPrefix(id, "-"):
		return "-- " + shellWord(id)
	default:
		return shellWord(id)
	}
}

var plainWord = regexp.MustCompile(`^[\w./:@+-]+$`)

// shellWord quotes s so that a shell reads it as one word, and runs none of it.
func shellWord(s string) string {
	if plainWord.MatchString(s) {
		return s
	}
	if text.Printable(s) == s && !strings.ContainsAny(s, `'\`) {
		return "'" + s + "'"
	}
	var escaped strings.Builder
	for i := range len(s) {
		if char := s[i : i+1]; plainWord.MatchString(char) {
			escaped.WriteString(char)
		} else {
			fmt.Fprintf(&escaped, `\%03o`, s[i])
		}
	}
	return "$'" + escaped.String() + "'"
}
