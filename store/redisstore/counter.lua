-- Decides some identical calls against the counters in KEYS, all or nothing for
-- each call. protocol.go has the layout of ARGV[1] and of the reply.
--
-- A counter is one string: a header, then its closed slots, oldest first. Times
-- are microseconds on this server's clock. Nothing grows over a key's life, so
-- every number is exact in a double.
--
--   size     the length of the whole value
--   born     when the value was made, which tells it from its predecessors
--   clock    the time of the last write; the counter's time never goes back
--   window   the latest that it was used with
--   usage    the units in all slots
--   base     the stamp that the first closed slot follows
--   last     the stamp of the last closed slot; base, if there is none
--   stamp, units, closes   the open slot, and when it is too old to join
--
-- A closed slot is two varints: its stamp less the one before it, and its units.

local HEADER, HEADER_SIZE = '<I4I7I7I7I7I7I7I7I7I7', 67
local TAKE, PEEK, RETURN = 0, 1, 2
local SLIDING, FIXED = 0, 2
local floor, max, min = math.floor, math.max, math.min

local function varint(n)
  if n < 128 then return string.char(n) end
  return string.char(n % 128 + 128) .. varint(floor(n / 128))
end

local function read_varint(s, at)
  local n, scale, byte = 0, 1, s:byte(at)
  while byte >= 128 do
    n, scale, at = n + (byte - 128) * scale, scale * 128, at + 1
    byte = s:byte(at)
  end
  return n + byte * scale, at + 1
end

-- read_slot returns the stamp and units of the closed slot at `at`, and where the next is.
local function read_slot(s, at, previous_stamp)
  local gap, units
  gap, at = read_varint(s, at)
  units, at = read_varint(s, at)
  return previous_stamp + gap, units, at
end

-- load fills in c from a value, less what has expired. It raises an error if
-- the value is corrupt.
local function load(c, value, keep_window)
  local size, born, clock, window, usage, base, last, stamp, units, closes = struct.unpack(HEADER, value)
  assert(size == #value and units <= usage and base <= last and last <= stamp and stamp <= clock + 1e6)
  assert(clock <= c.now + window + 60e6) -- further ahead than any two servers' clocks differ
  c.now = max(c.now, clock)
  if keep_window then c.window = window end

  -- What has expired under the old window stays expired under a longer one.
  local cutoff, at = c.now - min(window, c.window), HEADER_SIZE + 1
  c.dirty = window ~= c.window
  if stamp <= cutoff then return end
  while at <= size do
    local slot_stamp, slot_units, after = read_slot(value, at, base)
    if slot_stamp > cutoff then break end
    base, usage, at = slot_stamp, usage - slot_units, after
  end
  assert(units <= usage and base <= last and (at <= size or units == usage))
  c.born, c.usage, c.base, c.last, c.stamp, c.units, c.closes = born, usage, base, last, stamp, units, closes
  c.closed = value:sub(at)
end

local function save(key, c)
  if c.usage == 0 then return redis.call('DEL', key) end
  local header = struct.pack(HEADER, HEADER_SIZE + #c.closed,
    c.born, c.now, c.window, c.usage, c.base, c.last, c.stamp, c.units, c.closes)
  local ttl = floor((c.stamp + c.window - c.now) / 1000) + 2
  redis.call('SET', key, header .. c.closed, 'PX', ttl)
end

-- charge adds units that may be spent until `hold` from now.
local function charge(c, units, hold)
  if c.usage == 0 then
    c.born, c.base, c.last, c.stamp, c.units, c.closed = c.now, c.now - 1, c.now - 1, c.now, 0, ''
    c.closes = c.now + floor(c.window / 100)
  elseif c.algorithm ~= FIXED and not (c.algorithm == SLIDING and c.units * 100 < c.limit and c.now < c.closes) then
    c.closed = c.closed .. varint(c.stamp - c.last) .. varint(c.units)
    c.last, c.units, c.closes = c.stamp, 0, c.now + floor(c.window / 100)
  end
  if c.algorithm ~= FIXED then c.stamp = max(c.stamp, c.now + hold) end
  c.units, c.usage, c.dirty = c.units + units, c.usage + units, true
end

-- withdraw takes back units that were charged at stamp. They are in the first
-- slot stamped then or later, or in a twin with the same stamp.
local function withdraw(c, stamp, units)
  local owed = units
  if stamp <= c.last then
    local slots, at, previous = {}, 1, c.base
    while at <= #c.closed do
      local slot_stamp, held, after = read_slot(c.closed, at, previous)
      local taken = slot_stamp >= stamp and min(held, owed) or 0
      slots[#slots + 1] = taken == 0 and c.closed:sub(at, after - 1) or varint(slot_stamp - previous) .. varint(held - taken)
      owed, at, previous = owed - taken, after, slot_stamp
    end
    c.closed = table.concat(slots)
  end
  local taken = min(c.units, owed)
  c.units, c.usage, c.dirty = c.units - taken, c.usage - (units - owed) - taken, true
end

-- wait returns how long until `excess` units have expired.
local function wait(c, excess)
  local at, stamp, units = 1, c.base, 0
  while excess > 0 and at <= #c.closed do
    stamp, units, at = read_slot(c.closed, at, stamp)
    excess = excess - units
  end
  return (excess > 0 and c.stamp or stamp) + c.window - c.now
end

local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
local op, calls, extra, hold, unused, at = struct.unpack('<BI4I4I4I4', ARGV[1])
local counters, admitted, corrupt = {}, op == TAKE and calls or 0, 0

-- open reads a counter, and takes back what is left of an earlier lease on it.
local function open(c, value, born, stamp)
  load(c, value, op == RETURN)
  if unused > 0 and c.born == born and stamp > c.base then withdraw(c, stamp, unused * c.cost) end
end

for i, key in ipairs(KEYS) do
  local limit, window, cost, algorithm, shadow, born, stamp
  limit, window, cost, algorithm, shadow, born, stamp, at = struct.unpack('<I8I8I8BBI8I8', ARGV[1], at)
  local c = {
    limit = limit, window = window, cost = cost, algorithm = algorithm, shadow = shadow == 1, now = now, dirty = false,
    born = 0, usage = 0, base = 0, last = 0, stamp = 0, units = 0, closes = 0, closed = '',
  }
  local value = redis.pcall('GET', key)
  if value and not pcall(open, c, value, born, stamp) then
    c.usage, c.now, c.dirty, corrupt = 0, now, true, 1
  end
  if not c.shadow then admitted = min(admitted, floor(max(limit - c.usage, 0) / cost)) end
  counters[i] = c
end

-- A lease takes at most an eighth of what the calls leave free.
if admitted < calls then extra = 0 end
if extra > 0 then
  for _, c in ipairs(counters) do
    local free = c.limit - c.usage
    if free >= c.cost then extra = min(extra, floor(max(free - calls * c.cost, 0) / 8 / c.cost)) end
  end
end

local reply = ''
for i, c in ipairs(counters) do
  local charged = min(admitted + extra, floor(max(c.limit - c.usage, 0) / c.cost))
  if charged > 0 then charge(c, charged * c.cost, extra > 0 and hold or 0) end

  local excess, readable, retry = c.usage + c.cost - c.limit, true, 0
  if excess > 0 then readable, retry = pcall(wait, c, excess) end
  if not readable then c.usage, c.dirty, retry, corrupt = 0, true, 0, 1 end
  if c.dirty and op ~= PEEK then save(KEYS[i], c) end

  local reset = c.usage > 0 and c.stamp + c.window - c.now or 0
  reply = reply .. struct.pack('<I4I8I8I8I8I8', charged, max(c.limit - c.usage, 0), retry, reset, c.born, c.stamp)
end
return struct.pack('<I4I4B', admitted, extra, corrupt) .. reply
