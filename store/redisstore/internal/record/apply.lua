-- Applies a node's batch if its number is the next. rows.lua comes before this. It returns the node's report,
-- the lane's latest time and the lane's birth, all from before the batch, and then the number of nodes
-- expected.

local node, follows, report, time, births = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
-- These two are what the node last heard from this lane. They are 0 if it has never had a reply.
local known_born, known_expected = tonumber(ARGV[6]), tonumber(ARGV[7])
local sent_before, notes = ARGV[8] == '1', tonumber(ARGV[9])
local first_note = 10

local old = redis.call('HMGET', state, node, 'latest', 'born', 'expected', 'fresh', 'births')
local born, expected, fresh = old[3] or time, tonumber(old[4]) or 0, tonumber(old[5]) or 0

local function reply()
  return { old[1] or '', old[2] or '0', old[3] or (known_born == 0 and time or '0'), tostring(expected) }
end

if string.match(old[1] or '0', '^%d+') ~= follows then return reply() end

-- If a page has more rows than were counted, it survived while the counts were lost. It may already include
-- this batch.
local function outlived_state(page)
  return count(page.index, 'all') > count(state, 'book:' .. page.book)
    or redis.call('HLEN', page.key) > count(page.index, page.number)
end

local pages = read_pages(first_note + 3 * notes)
for _, page in ipairs(pages) do
  if sent_before then
    local ok, outlived = pcall(outlived_state, page)
    page.skip = ok and outlived
  end
end

-- If Redis is full or read-only, or the ACL lacks a command, one of these fails before any row has changed.
local heard = redis.call('TIME')[1]
redis.call('HINCRBY', state, 'batches', 1)
redis.call('HSET', state, node, report .. ' ' .. heard, 'latest', time)

if not old[1] then
  redis.call('HINCRBY', state, 'joined', 1)
  if known_expected == 0 then expected, fresh = expected + 1, fresh + 1 end
end
if known_born ~= 0 and (not old[3] or known_born < tonumber(born)) then
  -- The whole lane was lost. This node knows how many nodes had written to it, and the fresh ones since then
  -- are additional.
  born, known_expected = ARGV[6], known_expected + fresh
end
expected = math.max(expected, known_expected)
redis.call('HSET', state, 'born', born, 'expected', expected, 'fresh', fresh)
if births ~= '' and not old[6] then redis.call('HSET', state, 'births', births) end

for at = first_note, first_note + 3 * notes - 1, 3 do
  widen(ARGV[at], ARGV[at + 1], ARGV[at + 2])
end

local function add(key, id, units)
  return redis.call('HINCRBY', key, id, units) == tonumber(units)
end

for _, page in ipairs(pages) do
  if page.skip then
    mark_book(page)
  else
    write_page(page, add)
  end
end
return reply()
