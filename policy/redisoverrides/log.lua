-- This comes before both scripts. KEYS[1] is the hash, which format.go describes.
--
-- The log is a ring of the latest changes. A revision is 'COUNT-RANDOM', and the
-- log's entry for it is 'REVISION NEXT_REVISION ID'. The chain from a node's
-- revision to the current one is broken by a loss of data and by a lap of the
-- ring. The node then reads the whole hash.
local key, LOG_SIZE = KEYS[1], 1024

local function get(field) return redis.call('HGET', key, field) or '' end
local function count(revision) return tonumber(string.match(revision, '^(%d+)%-')) or 0 end
local function log_field(revision) return 'log:' .. count(revision) % LOG_SIZE end

