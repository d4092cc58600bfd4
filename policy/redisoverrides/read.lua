-- Returns the time in microseconds and the current revision, and then a tenant, its
-- record and its stamp for each change since the revision ARGV[1]. If the log does
-- not have them all, it returns only the time.
local time = redis.call('TIME')
local now = string.format('%.0f', time[1] * 1e6 + time[2])
local revision, current = ARGV[1], get('revision')
local tenants = {}
while revision ~= current do
  local from, to, tenant = string.match(get(log_field(revision)), '^(%S*) (%S+) (.*)$')
  if from ~= revision or #tenants == LOG_SIZE then return { now } end
  revision, tenants[#tenants + 1] = to, tenant
end

local reply = { now, current }
for _, tenant in ipairs(tenants) do
  table.insert(reply, tenant)
  table.insert(reply, get('t:' .. tenant))
  table.insert(reply, get('s:' .. tenant))
end
return reply
