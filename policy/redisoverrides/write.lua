-- Sets the field ARGV[1] of the hash KEYS[1] to ARGV[2], or deletes it if that is
-- empty, and returns whether it was there. ARGV[3] is the new revision.
local key, field, value = KEYS[1], ARGV[1], ARGV[2]
local found = redis.call('HEXISTS', key, field)
if value == '' then redis.call('HDEL', key, field) else redis.call('HSET', key, field, value) end
redis.call('HSET', key, 'revision', ARGV[3])

-- Nodes end overrides by their own clocks. What has ended stays an hour more, in
-- case this server's clock is ahead of theirs.
local GRACE = 3600 * 1000
local now = redis.call('TIME')[1] * 1000
local latest, fields = now, redis.call('HGETALL', key)
for i = 1, #fields, 2 do
  local readable, ends = pcall(function() return cjson.decode(fields[i + 1]).until_ms + 0 end)
  if readable and ends + GRACE < now then
    redis.call('HDEL', key, fields[i])
  elseif readable then
    latest = math.max(latest, ends)
  end
end
redis.call('PEXPIREAT', key, string.format('%.0f', math.min(latest, now + 367 * 86400 * 1000) + GRACE))
return found
