package redisoverrides

import "time"

// Patient is for tests that are not about the timeout, on a machine that stalls.
func Patient() Option { return func(o *options) { o.timeout = 10 * time.Second } }
