package wire

import (
	"context"
	"time"
)

// A TapKey is the context key under which package taplimit leaves a Tap for a limiter's interceptors.
type TapKey struct{ Limiter any }

// A Tap has seen a call's headers, and may refuse later calls that have the same.
type Tap interface {
	// Remember is given the call's refusal if that is part of a flood, and was not held.
	Remember(Repeatable)
}

// A Repeatable is a refusal that the same call would get again for a while.
type Repeatable struct {
	For time.Duration
	// SawRequest is set if the limiter's callbacks were shown the request, so the next one may fare better.
	SawRequest bool
	// Repeat counts one more refusal and returns its error, or returns nil if the refusal may no longer be true.
	Repeat func(context.Context) error
}
