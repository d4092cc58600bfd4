package redisstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9"

	"github.com/tenantlimit/tenantlimit/internal/failopen"
)

// explain wraps an error from the client with the mistake in set-up that probably caused it. If the error's
// type and code do not show the cause, it gives otherwise as the cause, which may be empty.
func (s *Store) explain(err error, otherwise string) error {
	cause := otherwise
	switch {
	case redis.HasErrorPrefix(err, "MOVED ") && s.cluster == nil:
		cause = "the server is part of a Cluster: use redis.NewClusterClient"
	case redis.HasErrorPrefix(err, "NOAUTH"):
		cause = "the client has no password"
	case redis.HasErrorPrefix(err, "NOPERM"):
		cause = "the ACL user lacks a command or the store's keys"
	case redis.HasErrorPrefix(err, "READONLY"):
		cause = "the client is connected to a replica"
	case errors.Is(err, redis.Nil):
		// The script never replies with nil, so a Sentinel did.
		cause = "no Sentinel knows a primary by the client's MasterName"
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET):
		cause = "the server closed the connection, as it does if it requires TLS or has timed it out"
	case errors.Is(err, context.DeadlineExceeded):
		cause = "the server is silent, as it is if it has stalled or if only the client uses TLS"
	}
	if cause == "" {
		return fmt.Errorf("redisstore: %w", err)
	}
	return fmt.Errorf("redisstore: %s: %w", cause, err)
}

// isGeneric reports whether Redis replied with the error code ERR, which stands for many causes.
// redis.HasErrorPrefix cannot tell, since it skips that code.
func isGeneric(err error) bool {
	reply, fromRedis := errors.AsType[redis.Error](err)
	return fromRedis && strings.HasPrefix(reply.Error(), "ERR ") && !redis.IsMaxClientsError(err)
}

// findDeniedCommand returns the first command that the store's scripts call and the ACL user
// may not, or an empty string. It runs none of them.
const findDeniedCommand = `
local key = KEYS[1]
local commands = {
  { 'time' }, { 'get', key }, { 'set', key, '' }, { 'del', key },
  { 'hget', key, '' }, { 'hset', key, '', '' }, { 'hdel', key, '' }, { 'pexpireat', key, '0' },
}
for _, command in ipairs(commands) do
  if redis.acl_check_cmd and not redis.acl_check_cmd(unpack(command)) then return command[1] end
end
return ''`

// diagnose asks the server that holds key why a script failed there with a generic error.
// It returns the cause, or nothing if it finds none.
func (s *Store) diagnose(ctx context.Context, key string) string {
	var denied string
	var err error
	panicked := failopen.Catch(func() { denied, err = s.client.Eval(ctx, findDeniedCommand, []string{key}).Text() })
	switch {
	case panicked != nil:
		return ""
	case isGeneric(err):
		return "the server does not run scripts: if it is a Sentinel, use redis.NewFailoverClient"
	case denied != "":
		return fmt.Sprintf("the ACL user lacks the '%s' command", denied)
	default:
		return ""
	}
}

// affectsServer reports whether other keys on the server would meet err too, as opposed to a fault of one key.
func (s *Store) affectsServer(err error) bool {
	if redis.HasErrorPrefix(err, "MOVED ") {
		// Only a Cluster's client will learn where the key has gone.
		return s.cluster == nil
	}
	return !errors.Is(err, errCorrupt) && !redis.HasErrorPrefix(err, "TRYAGAIN") && !redis.HasErrorPrefix(err, "ASK ")
}
