-- Decides a batch of calls against the counters in KEYS, all or nothing for each
-- call. protocol.go has the layout of ARGV[1] and of the reply. Quotas are left
-- to the functions of quota.lua, which comes first if the calls have any.
--
-- A window is stored as one string. Its hits are grouped into slots, each with a number of units and a
-- timestamp (a stamp). New hits join the open slot, and the older slots are closed. The string is a header,
-- then the closed slots, oldest first. Times are microseconds on this server's clock.
--
--   size     the length of the whole value
--   born     when the value was made, which tells it from its predecessors
--   clock    the time of the last write
--   window   the latest that it was used with
--   usage    the units in all slots
--   base     the stamp that the first closed slot follows
--   last     the stamp of the last closed slot; base, if there is none
--   stamp, units, closes   the open slot, and when it is too old to join
--
-- A closed slot is two varints: its stamp less the one before it, and its units.
--
-- Why it is right. Redis runs a script alone, so reading, deciding and writing are one step. A slot's stamp is
-- never earlier than any hit in it, and its units count until one window after that stamp. So usage is never
-- less than the true usage. A call is charged only where it fits, so no window holds more than the limit.
--
-- Only the oldest slot can hold hits that have truly expired. A slot takes no further hit once it holds a
-- hundredth of the limit, so usage is too high by less than that.
--
-- Every number is exact in a double, because no total grows over a key's life, and each slot's debt is capped.
--
-- The script's running time does not depend on a call's cost. Working out how long a refused call must wait
-- does, so the script sends the slots and the node works it out. All of a counter's refunds share one pass over
-- its slots.
--
-- Redis runs all of this for every request, and pays for each function, table and
-- library call. That is why the style is flat.

local HEADER, HEADER_SIZE = '<I4ddddddddd', 76
local TAKE, PEEK, REFUND, OVERDRAW, SNAPSHOT, RESET_QUOTA, GRANT = 0, 1, 2, 3, 4, 5, 6
local SLIDING, FIXED, QUOTA = 0, 2, 3
local MAX_SLOT_UNITS = 2e12
local pack, unpack_bytes, byte_at, args = struct.pack, struct.unpack, string.byte, ARGV[1]

local function read_varint(s, at)
  local n, scale = 0, 1
  while true do
    local byte = byte_at(s, at) or 0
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

local now = redis.call('TIME')
now = now[1] * 1e6 + now[2]
local op, width, extra, hold, next_arg = unpack_bytes('<BI4I4I4', args)
local counters, corrupt = {}, 0
local send_slots = op == SNAPSHOT
if send_slots then op = PEEK end

-- Read each counter, less what has expired or is refunded.
for i = 1, width do
  local limit, window, algorithm, shadow, refunds, window_ttl
  limit, window, algorithm, shadow, refunds, window_ttl, next_arg = unpack_bytes('<ddBBI4s', args, next_arg)
  local closed, dirty = '', false
  local size, born, clock, old_window, usage, base, last, stamp, units, closes

  local value, quota
  if algorithm == QUOTA then
    quota, next_arg = open_quota(KEYS[i], now, refunds, op == RESET_QUOTA, args, next_arg)
    if quota.corrupt then corrupt = 1 end
    refunds = 0
  else
    value = redis.pcall('GET', KEYS[i])
    -- An error is a table, of length 0. One that is not about the value is raised.
    if value and value.err and not string.find(value.err, 'WRONGTYPE') then redis.call('GET', KEYS[i]) end
  end
  local sound = value and #value >= HEADER_SIZE
  if sound then
    size, born, clock, old_window, usage, base, last, stamp, units, closes = unpack_bytes(HEADER, value)
    sound = size == #value and base <= last and last <= stamp and stamp <= clock + 1e6 and clock < 2 ^ 53
  end
  if sound then
    -- If the clock has gone back, the slots go back with it, as if no time had passed since the last write.
    -- That voids earlier receipts.
    if clock > now then
      local step = clock - now
      born, base, last, stamp, closes, dirty = now, base - step, last - step, stamp - step, closes - step, true
    end
    -- A refund alone says nothing about the window, which may have changed since.
    if op == REFUND then window, window_ttl = old_window, false end

    -- What has expired under the old window stays expired under a longer one.
    local cutoff, at, gap, held, after = now - (window < old_window and window or old_window), HEADER_SIZE + 1
    while at <= size do
      gap, after = read_varint(value, at)
      if base + gap > cutoff then break end
      held, at = read_varint(value, after)
      base, usage = base + gap, usage - held
    end
    if at <= size then
      sound = 0 <= units and units <= usage and base + gap <= last
      closed = string.sub(value, at)
    else
      sound = 0 <= units and units == usage and base <= last
    end
    if stamp <= cutoff then usage, units, closed = 0, 0, '' end

    -- Under a shorter window, the oldest slot may have opened before the window
    -- did. It keeps the share of its units that lies within. A closed slot is taken
    -- to have opened when the one before it ended, unless that implies a pause of
    -- more than the new window or of a slot's span: it may then be one burst.
    --
    -- A slot that has lost units may no longer hold a charge, whose refund would
    -- come out of others. So base moves up to it, which voids its receipts.
    if sound and window < old_window and algorithm == SLIDING and usage > 0 then
      local span = old_window / 100
      if closed == '' then
        local opened = math.max(closes - span, base)
        local kept = closes > 0 and opened < cutoff and math.ceil(units * (stamp - cutoff) / (stamp - opened))
        if kept and kept < units then
          base = math.min(stamp, now - 1)
          usage, units, last = kept, kept, base
        end
      elseif base < cutoff and gap <= span + math.min(span, window) then
        held, at = read_varint(value, after)
        local ends = base + gap
        local kept = math.ceil(held * (ends - cutoff) / gap)
        if kept < held then
          base = math.min(ends, now - 1)
          closed, usage = varint(ends - base) .. varint(kept) .. string.sub(value, at), usage - held + kept
        end
      end
    end
    -- When the window changes, the open slot takes no more hits. Otherwise closes would not tell when a slot
    -- opened.
    if window ~= old_window then closes = 0 end

    -- A peek writes only to save the next call from passing many expired slots.
    if op == PEEK and window ~= old_window then
      dirty = false
    elseif window ~= old_window or size - #closed > HEADER_SIZE + 256 then
      dirty = true
    end
  end
  if not sound then
    born, usage, base, last, stamp, units, closes, closed = 0, 0, 0, 0, 0, 0, 0, ''
    if value then dirty, corrupt = true, 1 end
  end

  -- The refunds come oldest first. Those for another value or an expired slot are void.
  local charge_stamps, charge_units
  for _ = 1, refunds do
    local owed, charge_born, charge_stamp
    owed, charge_born, charge_stamp, next_arg = unpack_bytes('<ddd', args, next_arg)
    if usage > 0 and born == charge_born and charge_stamp > base and charge_stamp <= stamp then
      if not charge_stamps then charge_stamps, charge_units = {}, {} end
      table.insert(charge_stamps, charge_stamp)
      table.insert(charge_units, owed)
    end
  end

  -- A refund's units are in the first slot whose stamp is no earlier than the charge's, or in a later slot with
  -- the same stamp.
  if charge_stamps then
    -- The pass starts a slot ahead of the first refund, and looks for that from the nearer end.
    -- The slot at `at` follows the stamp `ends`. A varint ends in a byte under 128.
    local at, ends = 1, base
    if charge_stamps[1] - base > last - charge_stamps[1] then
      at, ends = #closed + 1, last
      local far_enough = false
      while at > 1 and not far_enough do
        for _ = 1, 2 do
          repeat at = at - 1 until at <= 1 or byte_at(closed, at - 1) < 128
        end
        at, far_enough = math.max(at, 1), ends < charge_stamps[1]
        ends = ends - read_varint(closed, at)
      end
    end

    -- One slot is held back, since the next may merge with it. It began at `from`, and follows `before`.
    -- Only the runs of slots that change are encoded again. The others are copied, from `copied` on.
    local from, before, kept_stamp, kept = at, ends, ends, 0
    local slots, span = closed .. varint(stamp - last) .. varint(units), window / 100
    local parts, copied, editing = {}, 1, false
    local next_refund, owed, gap, held = 1, 0
    while at <= #slots and (editing or charge_stamps[next_refund]) do
      local start = at
      gap, at = read_varint(slots, at)
      held, at = read_varint(slots, at)
      ends = ends + gap
      while charge_stamps[next_refund] and charge_stamps[next_refund] <= ends do
        owed, next_refund = owed + charge_units[next_refund], next_refund + 1
      end
      if owed > 0 and not editing then
        parts[#parts + 1], editing = string.sub(slots, copied, from - 1), true
      end
      if editing then
        local taken = math.min(held, owed)
        held, owed, usage = held - taken, owed - taken, usage - taken
        -- Refunded charges must not leave a slot each. So an empty slot is dropped, and
        -- neighbours merge if together they hold less than a hundredth of the limit.
        -- Both must be stamped in the same span of the clock, so that no run of merges
        -- can move a unit by more than one span.
        if held > 0 then
          local merges = algorithm == SLIDING and (kept + held) * 100 < limit
            and math.floor(kept_stamp / span) == math.floor(ends / span)
          if kept > 0 and not merges then
            parts[#parts + 1], before, kept = varint(kept_stamp - before) .. varint(kept), kept_stamp, 0
          end
          kept_stamp, kept = ends, kept + held
          if taken == 0 and kept == held and ends - before == gap then editing, from, copied = false, start, start end
        end
      else
        from, before, kept_stamp, kept = start, kept_stamp, ends, held
      end
    end
    if editing then
      last, stamp, units = before, kept_stamp, kept
      if held == 0 then closes = 0 end
    else
      parts[#parts + 1] = string.sub(closed, copied)
    end
    closed, dirty = table.concat(parts), true
  end

  if quota then usage, closed = quota.span.used + quota.held - quota.span.granted, quota end

  -- The first field is the free units, and the second is the cost in the current run of calls. For a quota,
  -- closed holds the quota's table.
  counters[i] = {
    limit - usage, 0, shadow, limit, window, algorithm, dirty, born, usage, base, last, stamp, units, closes, closed, window_ttl,
  }
end

-- Decide the calls, in runs of equal cost. A shadow counter refuses none, and is
-- charged for as many as it has room for. The node is sent the slots if the
-- batch leaves a counter with no room for some call's cost.
while next_arg <= #args do
  local calls
  calls, next_arg = unpack_bytes('<I4', args, next_arg)
  for i = 1, width do
    local c = counters[i]
    c[2], next_arg = unpack_bytes('<d', args, next_arg)
    if c[6] == QUOTA then c[2], next_arg = price_calls(c[15], c[2], args, next_arg) end
    if op == TAKE and c[3] == 0 and c[1] < calls * c[2] and c[2] > 0 then calls = math.max(math.floor(c[1] / c[2]), 0) end
  end
  for i = 1, width do
    local c = counters[i]
    local free, cost = c[1], c[2]
    if op == OVERDRAW or op == TAKE and free >= calls * cost then
      free = free - calls * cost
    elseif op == TAKE and free > 0 then
      free = free % cost
    elseif op == GRANT then
      grant_quota(c[15], calls * cost)
    end
    if c[6] == QUOTA then charge_quota(c[15], c[1] - free) end
    c[1], send_slots = free, send_slots or free < cost
  end
end

-- Charge in advance for further calls like the last, up to an eighth of what is free.
if extra > 0 then
  for _, c in ipairs(counters) do
    if c[3] == 0 or c[1] >= c[2] then extra = math.min(extra, math.max(math.floor(c[1] / c[2] / 8), 0)) end
  end
  for _, c in ipairs(counters) do
    if c[1] >= c[2] then c[1] = c[1] - extra * c[2] end
  end
end

-- Record each counter's charges as one hit, save it, and report on it.
local reply = '\0\0\0\0\0'
if extra > 0 or corrupt > 0 then reply = pack('<I4B', extra, corrupt) end
for i = 1, width do
  local free, _, _, limit, window, algorithm, dirty, born, usage, base, last, stamp, units, closes, closed, window_ttl =
    unpack(counters[i])
  local was_free = limit - usage
  local charged = was_free - free
  if algorithm == QUOTA then
    reply = reply .. close_quota(closed, was_free, send_slots, op == TAKE)
  else
    if charged > 0 then
      local joins = algorithm == FIXED or now < closes and (algorithm == SLIDING and units * 100 < limit or usage >= 2 * limit)
      if usage == 0 then
        born, base, last, stamp, units, closes, closed = now, now - 1, now - 1, now, 0, now + window / 100, ''
      elseif not joins then
        closed, last, units, closes = closed .. varint(stamp - last) .. varint(units), stamp, 0, now + window / 100
      end
      -- An advance counts from the last moment at which it may be spent.
      local spent_by = extra > 0 and now + hold or now
      if algorithm ~= FIXED and spent_by > stamp then stamp = spent_by end
      -- A slot this full fills any budget even after refunds, so further debt would change nothing.
      if units + charged > MAX_SLOT_UNITS then charged = math.max(MAX_SLOT_UNITS - units, 0) end
      units, usage, dirty = units + charged, usage + charged, true
    end

    local reset = usage > 0 and stamp + window - now or 0
    if dirty and usage == 0 then
      redis.call('DEL', KEYS[i])
    elseif dirty then
      local header = pack(HEADER, HEADER_SIZE + #closed, born, now, window, usage, base, last, stamp, units, closes)
      -- Redis is slow to turn a number into text, so the node sends the usual one as text.
      local ttl = reset == window and window_ttl or (reset - reset % 1000) / 1000 + 2
      redis.call('SET', KEYS[i], header .. closed, 'PX', ttl)
    end
    if send_slots then
      reply = reply .. pack('<ddddI4ddd', was_free, reset, born, stamp, #closed + 24, limit - usage, base + window - now, units) .. closed
    else
      reply = reply .. pack('<ddddI4', was_free, reset, born, stamp, 0)
    end
  end
end
return reply
