package failopen

import (
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
)

// A panicError is a panic in code that the limiter called.
type panicError struct {
	value string
	stack []byte
}

func (e *panicError) Error() string { return "panic: " + e.value }

// Catch runs f, and returns its panic as an error.
func Catch(f func()) (err error) {
	defer recoverInto(&err)
	f()
	return nil
}

// AsError returns a recovered value as an error, with the stack that it came from.
func AsError(recovered any) error { return &panicError{fmt.Sprint(recovered), debug.Stack()} }

func recoverInto(err *error) {
	if v := recover(); v != nil {
		*err = AsError(v)
	}
}

// Attrs describes err for a log, with its stack if it is a panic.
func Attrs(err error) []slog.Attr {
	attrs := []slog.Attr{slog.String("error", err.Error())}
	if p, ok := errors.AsType[*panicError](err); ok {
		attrs = append(attrs, slog.String("stack", string(p.stack)))
	}
	return attrs
}
