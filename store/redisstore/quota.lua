-- Quotas: the counters of the kinds Periodic and InFlight, by the rules of store.Ledger.
-- counter.lua comes after this, and decides them together with the windows. A call that
-- has only windows runs counter.lua alone. quota.go has the arguments and the reply.
--
-- A quota is one hash. An InFlight counter is a quota with a single span that never ends.
--
--   state    a header, the spans in the order of their making, and then the buckets
--   l ID     a lease
--   q N      an entry in the queue from which old leases are deleted
--
-- A span is one period, such as one day. Spans follow the calling node's clock. Leases follow the quota's age,
-- which advances with Redis's clock but never goes back. All times are microseconds.
--
-- No call has to read all of the leases. A span's leases that were written in the same second share a bucket.
-- The bucket has the sum of what they hold, and expires with the last of them. A lease that has ended stays for
-- a while as a marker, so that a take or a renewal that arrives late cannot open it again.

local STATE, STATE_SIZE = '<ddddddBB', 50
local SPAN, SPAN_SIZE = '<ddddddd', 56
local BUCKET, BUCKET_SIZE = '<dddd', 32
local LEASE, LEASE_SIZE = '<ddddd', 40
local QUEUE_ENTRY, QUEUE_ENTRY_SIZE = '<c8d', 16
local FORMAT_1, FORMAT_1_SIZE = '<dddddddddddd', 96

local LEASE_TIME, BUCKET_TIME = 12e6, 1e6
local NO_LEASE, ENDED = '\0\0\0\0\0\0\0\0', 0
local MAX_SPANS, MAX_UNITS = 3, 1e15
local MIN_SWEEP = 16

local function find(list, field, value)
  for _, item in ipairs(list) do
    if item[field] == value then return item end
  end
end

-- Serials only grow. They are never below the clock, so a quota that is lost and made again does not repeat old
-- ones.
local function next_serial(q)
  q.serial = math.max(q.serial + 1, q.clock)
  return q.serial
end

-- Spans.

-- A span's generation names it in receipts and buckets. A reset changes it.
local function new_span(q, start, stop, month)
  return { start = start, stop = stop, month = month, used = 0, granted = 0, generation = next_serial(q), touched = 0 }
end

-- This marks a span as changed, and stores it if it is new. With MAX_SPANS stored, it replaces the least
-- recently used.
local function keep_span(q, span)
  span.touched, q.dirty = next_serial(q), true
  if find(q.spans, 'generation', span.generation) then return end
  if #q.spans >= MAX_SPANS then
    local oldest = 1
    for i, other in ipairs(q.spans) do
      if other.touched < q.spans[oldest].touched then oldest = i end
    end
    table.remove(q.spans, oldest)
  end
  table.insert(q.spans, span)
end

-- An InFlight counter has leases, and no usage.
local function add_usage(q, span, units)
  if not q.periodic then return end
  span.used = math.min(math.max(span.used + units, 0), MAX_UNITS)
  keep_span(q, span)
end

-- This is store.Calendar.Span, given the boundaries of the periods around the node's time.
local function choose_span(q, c)
  local last_stop
  for _, span in ipairs(q.spans) do
    if span.start <= c.now and c.now < span.stop then return span end
    if span.stop <= c.now then last_stop = math.max(last_stop or span.stop, span.stop) end
  end
  if last_stop and last_stop >= c.start then
    local too_short = 2 * (c.stop - last_stop) < c.stop - c.start
    if too_short then return new_span(q, last_stop, c.next_stop, c.next_month) end
    return new_span(q, last_stop, c.stop, c.month)
  end
  local gap_too_short = last_stop and 2 * (c.start - last_stop) < c.start - c.previous_start
  return new_span(q, gap_too_short and last_stop or c.start, c.stop, c.month)
end

-- Leases.

local function held_in(q, span)
  local held = 0
  for _, bucket in ipairs(q.buckets) do
    if bucket.generation == span.generation then held = held + bucket.held end
  end
  return held
end

local function read_lease(q, id)
  local value = redis.call('HGET', q.key, 'l' .. id)
  if not value or #value ~= LEASE_SIZE then return nil end
  local lease = {}
  lease.generation, lease.second, lease.lapses, lease.held, lease.spent = struct.unpack(LEASE, value)
  return lease
end

local function has_ended(q, lease)
  return lease and lease.generation == ENDED and lease.lapses > q.age
end

-- This returns nil if there is no lease, or it has ended, lapsed or been reset.
local function span_of(q, lease)
  return lease and lease.lapses > q.age and find(q.spans, 'generation', lease.generation) or nil
end

local function bucket_of(q, lease)
  for _, bucket in ipairs(q.buckets) do
    if bucket.generation == lease.generation and bucket.second == lease.second then return bucket end
  end
end

local function queue_for_deletion(q, id, lease)
  redis.call('HSET', q.key, 'q' .. q.tail, struct.pack(QUEUE_ENTRY, id, lease.lapses + 2 * BUCKET_TIME))
  q.tail = q.tail + 1
end

-- This puts a lease in the place of old, which may be nil.
local function write_lease(q, id, old, generation, held, spent)
  local old_bucket = old and bucket_of(q, old)
  if old_bucket then old_bucket.held = old_bucket.held - old.held end

  local lease = { generation = generation, second = math.floor(q.age / BUCKET_TIME), lapses = q.age + LEASE_TIME }
  if held > 0 then
    local bucket = bucket_of(q, lease)
    if not bucket then
      bucket = { generation = generation, second = lease.second, held = 0 }
      table.insert(q.buckets, bucket)
    end
    bucket.held, bucket.lapses = bucket.held + held, lease.lapses
  end
  redis.call('HSET', q.key, 'l' .. id, struct.pack(LEASE, generation, lease.second, lease.lapses, held, spent))
  if not old then queue_for_deletion(q, id, lease) end
  q.dirty, q.sweep = true, q.sweep + 2
end

-- This returns the span in which to reopen a lease. start and stop are those of the span in which it was taken,
-- and are equal if that is not known. It returns nil if that span has ended and is not stored.
local function span_to_reopen(q, start, stop)
  if start == stop then return q.span end
  return find(q.spans, 'start', start) or start <= q.date and q.date < stop and q.span or nil
end

-- This renews or ends one lease, and returns where the next argument is.
local function update_lease(q, args, at)
  local id, ended, held, spent, start, stop
  id, ended, held, spent, start, stop, at = struct.unpack('<c8Bdddd', args, at)
  local old = read_lease(q, id)
  if has_ended(q, old) then return at end

  local span = span_of(q, old)
  if span and spent > old.spent then add_usage(q, span, spent - old.spent) end
  if ended == 1 then
    write_lease(q, id, old, ENDED, 0, 0)
    return at
  end
  local overtaken = span and spent < old.spent
  span = span or span_to_reopen(q, start, stop)
  if span and not overtaken then
    keep_span(q, span)
    write_lease(q, id, old, span.generation, held, spent)
  end
  return at
end

-- This deletes some of the leases that no bucket counts any more. It looks at more than were added, so they
-- cannot pile up.
local function sweep_leases(q)
  for _ = 1, math.min(q.sweep, q.tail - q.head) do
    local field = 'q' .. q.head
    local entry = redis.call('HGET', q.key, field)
    if entry and #entry == QUEUE_ENTRY_SIZE then
      local id, due = struct.unpack(QUEUE_ENTRY, entry)
      if due > q.age then return end
      local lease = read_lease(q, id)
      if lease and lease.lapses + BUCKET_TIME > q.age then
        queue_for_deletion(q, id, lease)
      else
        redis.call('HDEL', q.key, 'l' .. id)
      end
    end
    redis.call('HDEL', q.key, field)
    q.head = q.head + 1
  end
end

-- Storage.

-- This reports whether the value is sound.
local function decode_state(q, value)
  if #value < STATE_SIZE then return false end
  local clock, age, serial, expires, head, tail, spans, buckets, at = struct.unpack(STATE, value)
  if #value ~= STATE_SIZE + spans * SPAN_SIZE + buckets * BUCKET_SIZE then return false end
  if not (age >= 0 and head <= tail and serial < 2 ^ 53 and expires < 2 ^ 53) then return false end

  q.age, q.serial, q.expires, q.head, q.tail = age + math.max(q.clock - clock, 0), serial, expires, head, tail
  -- If the clock has gone back, the new reading must be saved, or the age would stand still until the clock
  -- caught up.
  q.dirty = q.clock < clock
  for i = 1, spans do
    local s = {}
    s.start, s.stop, s.month, s.used, s.granted, s.generation, s.touched, at = struct.unpack(SPAN, value, at)
    if not (s.start < s.stop and s.used >= 0 and s.granted >= 0) then return false end
    q.spans[i] = s
  end
  for _ = 1, buckets do
    local b = {}
    b.generation, b.second, b.lapses, b.held, at = struct.unpack(BUCKET, value, at)
    if b.lapses > q.age then table.insert(q.buckets, b) end
  end
  return true
end

local function encode_state(q)
  local parts, buckets = {}, 0
  for _, s in ipairs(q.spans) do
    table.insert(parts, struct.pack(SPAN, s.start, s.stop, s.month, s.used, s.granted, s.generation, s.touched))
  end
  for _, b in ipairs(q.buckets) do
    if b.held > 0 and find(q.spans, 'generation', b.generation) then
      table.insert(parts, struct.pack(BUCKET, b.generation, b.second, b.lapses, b.held))
      buckets = buckets + 1
    end
  end
  return struct.pack(STATE, q.clock, q.age, q.serial, q.expires, q.head, q.tail, #q.spans, buckets) .. table.concat(parts)
end

-- The first format is a string that starts with twelve doubles: the period, an expiry, and then the
-- start, end, usage, reserves and generation of the latest span and of the one before. It has no months.
local function import_format_1(q, key, period)
  local value = redis.pcall('GET', key)
  if type(value) ~= 'string' or #value < FORMAT_1_SIZE then return end
  local fields = { struct.unpack(FORMAT_1, value) }
  if fields[1] ~= period then return end
  for _, first in ipairs({ 8, 3 }) do
    local start, stop, used = unpack(fields, first, first + 2)
    if start < stop and stop < 2 ^ 53 and used >= 0 then
      local span = new_span(q, start, stop, 0)
      span.used, span.touched = used, span.generation
      table.insert(q.spans, span)
    end
  end
end

local function empty_quota(key, clock)
  return {
    key = key, clock = clock, age = 0, serial = 0, expires = 0, head = 0, tail = 0,
    spans = {}, buckets = {}, sweep = MIN_SWEEP, repeats = {},
  }
end

local function load_quota(key, clock, format_1_key, period)
  local q = empty_quota(key, clock)
  local value = redis.pcall('HGET', key, 'state')
  -- An error is a table, of length 0. One that is not about the value is raised.
  if value and value.err and not string.find(value.err, 'WRONGTYPE') then redis.call('HGET', key, 'state') end
  if value and not decode_state(q, value) then
    redis.call('DEL', key)
    q = empty_quota(key, clock)
    q.corrupt = true
  elseif not value and format_1_key then
    import_format_1(q, format_1_key, period)
  end
  return q
end

local function save_quota(q)
  sweep_leases(q)
  -- The expiry never moves earlier, so that a wrong clock cannot cut a quota short.
  local needed_until = q.clock + math.max(q.lifetime, LEASE_TIME + BUCKET_TIME)
  local extended = needed_until > q.expires
  if extended then q.expires = needed_until + LEASE_TIME end
  redis.call('HSET', q.key, 'state', encode_state(q))
  if extended then redis.call('PEXPIREAT', q.key, string.format('%.0f', q.expires / 1000)) end
end

-- The steps that counter.lua calls, in their order.

-- This returns a quota with its leases updated and its refunds made, and where the next argument is.
local function open_quota(key, clock, refunds, reset, args, at)
  local c, period, format_1_index, updates = {}
  period, format_1_index, c.now, c.previous_start, c.start, c.stop, c.next_stop, c.month, c.next_month, updates, at =
    struct.unpack('<BI4dddddddI4', args, at)
  local q = load_quota(key, clock, KEYS[format_1_index], period)
  q.periodic, q.date, q.span = period > 0, c.now, choose_span(q, c)
  q.lifetime = q.span.stop - c.now + c.next_stop - c.stop

  for _ = 1, updates do at = update_lease(q, args, at) end
  for _ = 1, refunds do
    local units, generation, stamp
    units, generation, stamp, at = struct.unpack('<ddd', args, at)
    local span = find(q.spans, 'generation', generation)
    if span and span.start == stamp then add_usage(q, span, -units) end
  end
  if reset and find(q.spans, 'generation', q.span.generation) then
    q.span.used, q.span.generation, q.dirty = 0, next_serial(q), true
  end
  q.held = held_in(q, q.span)
  return q, at
end

-- This returns what the next calls cost. A lease that was already taken costs nothing.
local function price_calls(q, cost, args, at)
  q.id, at = struct.unpack('c8', args, at)
  if q.id == NO_LEASE then return cost, at end
  q.old_lease = read_lease(q, q.id)
  local repeated = has_ended(q, q.old_lease) or span_of(q, q.old_lease)
  table.insert(q.repeats, repeated and '\1' or '\0')
  return repeated and 0 or cost, at
end

local function charge_quota(q, units)
  if units == 0 then return end
  if q.id == NO_LEASE then return add_usage(q, q.span, units) end
  keep_span(q, q.span)
  write_lease(q, q.id, q.old_lease, q.span.generation, units, 0)
end

local function grant_quota(q, units)
  q.span.granted = math.min(q.span.granted + units, MAX_UNITS)
  keep_span(q, q.span)
end

-- This saves a quota if it has changed, and returns its part of the reply.
local function close_quota(q, was_free, for_snapshot, is_take)
  local span = q.span
  -- A span that only refuses calls counts as recently used too. Otherwise spans from a node with a wrong clock
  -- could evict it.
  if is_take and span.touched > 0 then
    for _, other in ipairs(q.spans) do
      if other.touched > span.touched then keep_span(q, span) end
    end
  end
  if q.dirty then save_quota(q) end

  local last = find(q.spans, 'stop', span.start) or { start = 0, stop = 0, used = 0, granted = 0 }
  return struct.pack('<ddddddddddddddBI4', was_free, q.held, span.generation, span.month,
    span.start, span.stop, span.used, held_in(q, span), span.granted,
    last.start, last.stop, last.used, held_in(q, last), last.granted,
    for_snapshot and 1 or 0, #q.repeats) .. table.concat(q.repeats)
end

