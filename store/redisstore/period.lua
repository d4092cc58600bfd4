-- The counters that follow the calendar. counter.lua comes after this, and decides
-- them together with the rest. The rules are those of store.Ledger.
--
-- Such a counter is one string: twelve doubles, and then the label that names it in
-- a list of totals. Times are microseconds on this server's clock.
--
--   unit       the store.Period
--   next_end   when the next period ends, and the key expires
--   then for the current period and the last: start, end, units used, units reserved,
--   and a generation, which a reset changes

local PERIOD_FORMAT, PERIOD_SIZE, MAX_PERIOD_UNITS = '<dddddddddddd', 96, 1e15

local function add_to_period(span, used, reserved)
  span[3] = math.min(math.max(span[3] + used, 0), MAX_PERIOD_UNITS)
  span[4] = math.min(math.max(span[4] + reserved, 0), MAX_PERIOD_UNITS)
end

-- This returns a counter as of now, with its refunds made, and where the next argument is.
-- Only a call, which has the policy as it is now, may change the unit of the period under way.
local function read_period(value, args, at, refunds, now, length, is_call)
  local p, bounds, unit = { next_end = 0, current = { 0, 0, 0, 0, now } }, {}
  unit, p.reserves, bounds[1], bounds[2], bounds[3], bounds[4], bounds[5], p.label, at = struct.unpack('<BBdddddI4c0', args, at)
  p.corrupt = value and #value < PERIOD_SIZE
  if value and not p.corrupt then
    local f = { struct.unpack(PERIOD_FORMAT, value) }
    p.corrupt = not (f[3] < f[4] and f[4] < f[2] and f[2] < 2 ^ 53 and f[5] >= 0 and f[6] >= 0)
    if not p.corrupt then p.unit, p.next_end, p.current, p.last = f[1], f[2], { unpack(f, 3, 7) }, { unpack(f, 8, 12) } end
  end

  -- The node sends the boundaries around its own time, of which bounds[i] starts the period that now is in.
  local i, old = 2, p.current
  if now < bounds[2] then i = 1 end
  while now >= bounds[i + 1] do i, bounds[i + 4] = i + 1, bounds[i + 3] + math.max(length, 3.6e9) end
  local start, changed = bounds[i], now >= old[2] or is_call and unit ~= p.unit
  if now >= p.next_end then
    p.current, p.last = { start, bounds[i + 1], 0, 0, old[5] }, { 0, 0, 0, 0, 0 }
  elseif now >= old[2] then
    if 2 * (bounds[i + 1] - old[2]) < bounds[i + 1] - start then i = i + 1 end
    p.current, p.last = { math.max(start, old[2]), bounds[i + 1], 0, 0, old[5] }, old
  elseif changed then
    old[2] = bounds[i + 1]
  end
  if changed then p.unit, p.next_end, p.dirty = unit, bounds[i + 2], is_call and now < old[2] end

  -- What was served while Redis was away comes with no generation, and may be all that the last period had.
  for _ = 1, refunds do
    local used, reserved, generation, stamp
    used, reserved, generation, stamp, at = struct.unpack('<dddd', args, at)
    if generation == 0 and p.last[2] == 0 and bounds[1] <= stamp and stamp < p.current[1] then p.last = { bounds[1], p.current[1], 0, 0, 0 } end
    local span = stamp >= p.current[1] and p.current or p.last
    -- After a reset, or a loss of data, there is nothing to take back. What was spent of a reserve still counts.
    if generation ~= 0 and generation ~= span[5] then used, reserved = math.max(used, 0), 0 end
    if (used ~= 0 or reserved ~= 0) and stamp > 0 and span[2] > 0 and stamp >= span[1] then
      add_to_period(span, used, reserved)
      p.dirty = true
    end
  end
  return p, at
end

-- This saves a counter if it has changed, and returns its numbers.
local function save_period(key, p, now)
  local c = p.current
  local numbers = struct.pack(PERIOD_FORMAT, p.unit, p.next_end, c[1], c[2], c[3], c[4], c[5], unpack(p.last))
  if p.dirty or p.corrupt then
    local ttl = string.format('%.0f', (p.next_end - now) / 1000 + 2)
    redis.call('SET', key, numbers .. p.label, 'PX', ttl)
  end
  return numbers
end

