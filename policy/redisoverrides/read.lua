-- Returns the time in microseconds and the current revision, and then an id, its
-- record and its stamp for each change since the revision ARGV[1]. If the log does
-- not have them all, it returns only the time.
local time = redis.call('TIME')
local now = string.format('%.0f', time[1] * 1e6 + time[2])
local revision, current = ARGV[1], get('revision')
local ids = {}
while revision ~= current do
  local from, to, id = string.match(get(log_field(revision)), '^(%S*) (%S+) (.*)$')
  if from ~= revision or #ids == LOG_SIZE then return { now } end
  revision, ids[#ids + 1] = to, id
end

local reply = { now, current }
for _, id in ipairs(ids) do
  table.insert(reply, id)
  table.insert(reply, get('t:' .. id))
  table.insert(reply, get('s:' .. id))
end
return reply
