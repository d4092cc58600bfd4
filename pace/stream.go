package pace

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/tenantlimit/tenantlimit/internal/wire"
)

const (
	// maxReplay is how much a stream keeps to send again. It fits the smallest
	// flow-control window, so sending it never waits for the caller to receive.
	maxReplay = 60 << 10
	// messageOverhead is the length of the prefix that gRPC gives each message.
	messageOverhead = 5
)

// StreamClientInterceptor paces the opening of streams.
//
// A stream that is refused as it opens is opened again, from within RecvMsg or Header, and its messages are sent
// again. That needs protobuf messages, and at most 60 KB of them if the client streams. Any other stream
// gets the refusal, as does one that is refused mid-way.
func (p *Pacer) StreamClientInterceptor() grpc.StreamClientInterceptor {
	return func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		s := &stream{
			ctx:        ctx,
			desc:       desc,
			call:       p.newCall(ctx, rpcKey(cc, method)),
			open:       func() (grpc.ClientStream, error) { return open(markPaced(ctx), desc, cc, method, opts...) },
			reopening:  make(lock, 1),
			mu:         make(lock, 1),
			replayable: true,
		}
		s.call.mayBeLost = desc.ClientStreams
		var err error
		if s.current, err = s.openInTurn(); err != nil {
			return nil, err
		}
		return s, nil
	}
}

// A stream is the caller's view of one or more attempts.
type stream struct {
	ctx  context.Context
	desc *grpc.StreamDesc
	call *call
	open func() (grpc.ClientStream, error)

	// reopening is held while an attempt's end is dealt with.
	reopening lock

	mu         lock
	current    *streamAttempt
	replayable bool
	sent       []proto.Message
	sentBytes  int
	closed     bool
}

// A lock is a mutex that may be held during a wait. A sync.Mutex would stop the clock in a user's testing/synctest.
type lock chan struct{}

func (l lock) Lock()   { l <- struct{}{} }
func (l lock) Unlock() { <-l }

type streamAttempt struct {
	grpc.ClientStream
	attempt *attempt
	// stopWatch reports false if the attempt has been ended already, as when the caller left.
	stopWatch func() bool
	// These are guarded by the stream's reopening. err is what the caller gets, or nil if there is a newer attempt.
	settled bool
	err     error
}

func (s *stream) openInTurn() (*streamAttempt, error) {
	a, err := s.call.begin(s.ctx)
	if err != nil {
		return nil, asStatus(err)
	}
	opened, err := s.open()
	if err != nil {
		s.call.end(a, noReply)
		return nil, err
	}
	stop := context.AfterFunc(s.ctx, func() { s.call.end(a, noReply) })
	return &streamAttempt{ClientStream: opened, attempt: a, stopWatch: stop}, nil
}

func (s *stream) latest() *streamAttempt {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current
}

func (s *stream) Context() context.Context { return s.latest().Context() }

func (s *stream) Trailer() metadata.MD { return s.latest().Trailer() }

func (s *stream) CloseSend() error {
	s.mu.Lock()
	s.closed = true
	a := s.current
	s.mu.Unlock()
	return a.CloseSend()
}

func (s *stream) SendMsg(m any) error {
	a, kept := s.keep(m)
	err := a.SendMsg(m)
	if errors.Is(err, io.EOF) && kept && len(a.Trailer()[wire.RetryAfter]) > 0 {
		return nil // The next attempt sends it, or else RecvMsg gives the refusal.
	}
	return err
}

// keep copies m for a later attempt, if it can, and returns the attempt to send it on.
func (s *stream) keep(m any) (a *streamAttempt, kept bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	message, isProto := m.(proto.Message)
	if s.replayable && isProto {
		s.sentBytes += proto.Size(message) + messageOverhead
		if s.sentBytes <= maxReplay || !s.desc.ClientStreams {
			s.sent = append(s.sent, proto.Clone(message))
			return s.current, true
		}
	}
	s.commitLocked()
	return s.current, false
}

// commit makes the current attempt the last.
func (s *stream) commit() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.commitLocked()
}

func (s *stream) commitLocked() {
	s.replayable = false
	s.sent = nil
}

func (s *stream) Header() (metadata.MD, error) {
	for {
		a := s.latest()
		header, err := a.Header()
		if header != nil || err != nil {
			return header, err
		}
		// The stream has ended with no header, so no message is lost by asking why.
		if s.settle(a, a.RecvMsg(new(emptypb.Empty))) != nil {
			return nil, nil //nolint:nilnil,nilerr // As in grpc-go, the status is left for RecvMsg.
		}
	}
}

func (s *stream) RecvMsg(m any) error {
	for {
		a := s.latest()
		err := a.RecvMsg(m)
		if err == nil {
			s.commit()
			if !s.desc.ServerStreams {
				_ = s.settle(a, io.EOF) // The only reply ends the stream.
			}
			return nil
		}
		if err := s.settle(a, err); err != nil {
			return err
		}
	}
}

// settle deals, once, with an attempt that ended in cause. It returns the caller's error, or nil if there is a newer attempt.
func (s *stream) settle(a *streamAttempt, cause error) error {
	s.reopening.Lock()
	defer s.reopening.Unlock()
	if !a.settled {
		a.settled = true
		a.err = s.reopen(a, cause)
	}
	return a.err
}

func (s *stream) reopen(ended *streamAttempt, cause error) error {
	if !ended.stopWatch() {
		return cause
	}
	header, _ := ended.Header() // An error leaves it empty.
	if again := s.call.end(ended.attempt, rpcReply(cause, header, ended.Trailer())); !again {
		s.commit()
		return cause
	}

	// The lock makes a sender wait for the new attempt, in place of filling what can be kept.
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.replayable {
		return cause
	}
	next, err := s.openInTurn()
	if err != nil {
		s.commitLocked()
		return err
	}
	s.current = next
	// If any of these fails, RecvMsg gives the cause.
	for _, m := range s.sent {
		_ = next.SendMsg(m)
	}
	if s.closed {
		_ = next.CloseSend()
	}
	return nil
}
