-- Decides some identical calls against the counters in KEYS, all or nothing for
-- each call. protocol.go has the layout of ARGV[1] and of the reply.
--
-- A counter is one string: a header, then its closed slots, oldest first. Times
-- are microseconds on this server's clock. Nothing grows over a key's life, so
-- every number is exact in a double, which is how the header holds them.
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
--
-- Redis runs all of this for every request, and pays for each function, table and
-- library call. Hence the flat style.

local HEADER, HEADER_SIZE = '<I4ddddddddd', 76
local TAKE, PEEK, RETURN = 0, 1, 2
local SLIDING, FIXED = 0, 2
local pack, unpack_bytes = struct.pack, struct.unpack

local function read_varint(s, at)
  local n, scale = 0, 1
  while true do
    local byte = string.byte(s, at) or 0
    if byte < 128 then return n + byte * scale, at + 1 end
    n, scale, at = n + (byte - 128) * scale, scale * 128, at + 1
  end
end

local function varint(n)
  local s = ''
  while n >= 128 do
    local low = n % 128
    s, n = s .. string.char(low + 128), (n - low) / 128
  end
  return s .. string.char(n)
end

local time = redis.call('TIME')
time = time[1] * 1e6 + time[2]
local op, calls, extra, hold, unused, next_arg = unpack_bytes('<BI4I4I4I4', ARGV[1])
local counters, admitted, corrupt = {}, op == TAKE and calls or 0, 0

-- Read each counter, less what has expired, and see how many calls fit.
for i = 1, #KEYS do
  local limit, window, cost, algorithm, shadow, leased_born, leased_stamp
  limit, window, cost, algorithm, shadow, leased_born, leased_stamp, next_arg = unpack_bytes('<dddBBdd', ARGV[1], next_arg)
  local now, closed, dirty = time, '', false
  local size, born, clock, old_window, usage, base, last, stamp, units, closes

  local value = redis.pcall('GET', KEYS[i])
  local sound = value and #value >= HEADER_SIZE -- an error is a table, of length 0
  if sound then
    size, born, clock, old_window, usage, base, last, stamp, units, closes = unpack_bytes(HEADER, value)
    sound = size == #value and base <= last and last <= stamp and stamp <= clock + 1e6
      and clock <= now + old_window + 60e6 -- further ahead than any two servers' clocks differ
  end
  if sound then
    if clock > now then now = clock end
    if op == RETURN then window = old_window end
    dirty = window ~= old_window
    -- What has expired under the old window stays expired under a longer one.
    local cutoff, at = now - (window < old_window and window or old_window), HEADER_SIZE + 1
    while at <= size and base <= cutoff do
      local gap, after = read_varint(value, at)
      if base + gap > cutoff then break end
      local held
      held, at = read_varint(value, after)
      base, usage = base + gap, usage - held
    end
    sound = 0 <= units and units <= usage and base <= last and (at <= size or units == usage)
    if stamp <= cutoff then usage = 0 elseif at <= size then closed = string.sub(value, at) end
  end
  if not sound then
    born, usage, base, last, stamp, units, closes = 0, 0, 0, 0, 0, 0, 0
    if value then now, dirty, corrupt = time, true, 1 end
  end

  -- Take back what a lease has left, unless its slot has expired. The units are in
  -- the first slot stamped then or later, or in a twin with the same stamp.
  if unused > 0 and usage > 0 and born == leased_born and leased_stamp > base then
    local owed = unused * cost
    if leased_stamp <= last then
      local slots, at, slot_stamp = {}, 1, base
      while at <= #closed do
        local gap, held
        gap, at = read_varint(closed, at)
        held, at = read_varint(closed, at)
        slot_stamp = slot_stamp + gap
        local taken = slot_stamp >= leased_stamp and math.min(held, owed) or 0
        slots[#slots + 1], owed, usage = varint(gap) .. varint(held - taken), owed - taken, usage - taken
      end
      closed = table.concat(slots)
    end
    owed = math.min(units, owed)
    units, usage, dirty = units - owed, usage - owed, true
  end

  local fit = (limit - usage - (limit - usage) % cost) / cost
  if not (fit > 0) then fit = 0 end
  if shadow == 0 and fit < admitted then admitted = fit end
  -- A lease takes at most an eighth of what the calls leave free.
  if extra > 0 and fit > 0 then extra = math.min(extra, math.max(math.floor((fit - calls) / 8), 0)) end
  counters[i] = { limit, window, cost, algorithm, fit, now, dirty, born, usage, base, last, stamp, units, closes, closed }
end

-- Charge each counter, save it, and report on it.
if admitted < calls then extra = 0 end
local reply = ''
for i = 1, #KEYS do
  local limit, window, cost, algorithm, fit, now, dirty, born, usage, base, last, stamp, units, closes, closed = unpack(counters[i])
  local charged = admitted + extra
  if charged > fit then charged = fit end
  if charged > 0 then
    if usage == 0 then
      born, base, last, stamp, units, closes, closed = now, now - 1, now - 1, now, 0, now + window / 100, ''
    elseif algorithm ~= FIXED and not (algorithm == SLIDING and units * 100 < limit and now < closes) then
      closed, last, units, closes = closed .. varint(stamp - last) .. varint(units), stamp, 0, now + window / 100
    end
    local spent_by = extra > 0 and now + hold or now
    if algorithm ~= FIXED and spent_by > stamp then stamp = spent_by end
    units, usage, dirty = units + charged * cost, usage + charged * cost, true
  end

  -- One more call fits when the excess has expired.
  local retry, excess = 0, usage + cost - limit
  if excess > 0 then
    local at, slot_stamp = 1, base
    while excess > 0 and at <= #closed do
      local gap, held
      gap, at = read_varint(closed, at)
      held, at = read_varint(closed, at)
      slot_stamp, excess = slot_stamp + gap, excess - held
    end
    retry = (excess > 0 and stamp or slot_stamp) + window - now
    if slot_stamp > last or excess > units then usage, dirty, corrupt = 0, true, 1 end
  end

  local reset = usage > 0 and stamp + window - now or 0
  if dirty and op ~= PEEK then
    if usage == 0 then
      redis.call('DEL', KEYS[i])
    else
      local header = pack(HEADER, HEADER_SIZE + #closed, born, now, window, usage, base, last, stamp, units, closes)
      local ttl = (reset - reset % 1000) / 1000 + 2
      redis.call('SET', KEYS[i], header .. closed, 'PX', ttl)
    end
  end
  reply = reply .. pack('<I4ddddd', charged, limit - usage, retry, reset, born, stamp)
end
return pack('<I4I4B', admitted, extra, corrupt) .. reply
