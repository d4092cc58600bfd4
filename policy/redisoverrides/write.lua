-- Changes overrides' fields, all or none, and returns 0 if one is not as the node last
-- read it. ARGV is the node's revision, a random word, and the latest end that the
-- node knows of. Five values follow for each override: its id, its record and stamp
-- as read, and its new record and stamp. An empty value is an absent field.
local FIRST, GRACE, LONGEST = 4, 3600 * 1000, 367 * 86400 * 1000

for i = FIRST, #ARGV, 5 do
  if get('t:' .. ARGV[i]) ~= ARGV[i + 1] or get('s:' .. ARGV[i]) ~= ARGV[i + 2] then return 0 end
end

local function put(field, value)
  if value == '' then redis.call('HDEL', key, field) else redis.call('HSET', key, field, value) end
end

local function after(revision) return (count(revision) + 1) .. '-' .. ARGV[2] end

local revision, now = get('revision'), redis.call('TIME')[1] * 1000

-- A change that the node has not read may end later than any that it knows of.
local latest = now + LONGEST
if revision == ARGV[1] then latest = math.min(latest, math.max(now, tonumber(ARGV[3]))) end

for i = FIRST, #ARGV, 5 do
  -- The record goes first, because a full Redis lets a script go on once it has deleted.
  put('t:' .. ARGV[i], ARGV[i + 3])
  put('s:' .. ARGV[i], ARGV[i + 4])
  local next_revision = after(revision)
  put(log_field(revision), revision .. ' ' .. next_revision .. ' ' .. ARGV[i])
  revision = next_revision
end
put('revision', revision)
redis.call('PEXPIREAT', key, string.format('%.0f', latest + GRACE))
return 1
