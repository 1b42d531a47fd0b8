-- One worker's dealings with one route: report what happened, and take permits and as many messages.
--
-- KEYS[1]  the route's state:
--            requests, tokens, filled_at   the rpm and tpm buckets
--            window, shrunk_at, grow_at    concurrency while backing off
--            refusals, rounds, hold_until  throttling since the last success
--            streak, probe_at              first tries that failed since the last success
--            failing_since
--            resumes                       how often a command has given it a clean start
-- KEYS[2]  worker -> "held hungry expiry". A worker states its total each time, so a wipe heals itself.
-- KEYS[3:] queues: `retry_queues` of retries, then those of untried slots
-- ARGV[1]  limits.Ask, as JSON
-- Returns  permits for those waiting, messages, ms to wait, whether there is an outage, ms stalled, resumes
local OUTAGE_STREAK, HOLDER_TTL_MS, SILENT_MS, BURST_S = 20, 5000, 1500, 0.5
local GROWTH, CALM_MS, REST_MAX_MS = 0.03, 8000, 4000

local ask = cjson.decode(ARGV[1])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + clock[2] / 1000
local state = {requests = 1, tokens = 0, filled_at = now, window = 0, shrunk_at = 0, refusals = 0, rounds = 0,
               grow_at = 0, hold_until = 0, streak = 0, probe_at = 0, failing_since = 0, resumes = 0}
local stored = redis.call('HGETALL', KEYS[1])
for i = 1, #stored, 2 do state[stored[i]] = tonumber(stored[i + 1]) end
-- After a wipe, wait for the other workers to say what they hold.
if #stored == 0 and ask.seen then state.hold_until = now + 1000 end
-- A worker repeats its hold so that it outlasts a wipe, but it must not outlast a resume.
if state.resumes > ask.resumes then ask.hold_ms = 0 end

-- Silence alone may be a busy worker, and a missing subscription alone a live one that is reconnecting.
local function gone(worker, expiry)
  return expiry < now or
    now - (expiry - HOLDER_TTL_MS) > SILENT_MS and redis.call('PUBSUB', 'NUMSUB', ask.presence .. worker)[2] == 0
end

local held_by_others, held_before, rivals, hungriest = 0, 0, 0, math.huge
local holders = redis.call('HGETALL', KEYS[2])
for i = 1, #holders, 2 do
  local held, hungry, expiry = string.match(holders[i + 1], '(%d+) (%d) (%d+)')
  held = tonumber(held)
  if holders[i] == ask.worker then
    held_before = held
  elseif gone(holders[i], tonumber(expiry)) then
    redis.call('HDEL', KEYS[2], holders[i])
  else
    held_by_others, rivals = held_by_others + held, rivals + 1
    if hungry == '1' then hungriest = math.min(hungriest, held) end
  end
end

-- Health. The window is 0 when the route is not backing off.
if ask.successes > 0 then
  state.refusals, state.rounds, state.streak, state.failing_since = 0, 0, 0, 0
  if state.window > 0 and now >= state.grow_at then
    -- At a provider's limit, each place gained costs one refusal. So it grows slowly, and faster as calm lasts.
    local calm = math.min(1, (now - math.max(state.shrunk_at, state.grow_at)) / CALM_MS)
    state.window = state.window + ask.successes * (GROWTH + calm * calm)
    if state.window >= ask.concurrency then state.window = 0 end
  end
end
state.streak = state.streak + ask.first_failures
local window = state.window > 0 and state.window or ask.concurrency
if ask.throttles > 0 then
  -- Each refusal gives up its own place, which leaves as many as the provider took.
  state.window = math.max(1, math.min(window, held_by_others + held_before + window % 1) - ask.throttles)
  state.shrunk_at = now
  -- When each refusal stops the whole fleet, a window that works is not worth testing again soon.
  state.grow_at = now + (state.window >= 2 and math.min(REST_MAX_MS, 4 * ask.hold_ms) or 0)
elseif ask.timeouts > ask.successes and now - state.shrunk_at > 1000 then
  -- One slow case is no sign of overload, so timeouts shrink the window gently.
  state.window, state.shrunk_at = math.max(1, window * 0.8), now
end
-- Refusals that arrive during a hold were sent before it.
if ask.refusals > 0 and now >= state.hold_until then
  state.refusals = state.refusals + ask.refusals
  if state.refusals >= math.floor(state.window) then
    state.hold_until = now + math.min(30000, 250 * 2 ^ state.rounds)
    state.refusals, state.rounds = 0, state.rounds + 1
  end
end
state.hold_until = math.max(state.hold_until, now + ask.hold_ms)
-- With nothing untried left there is nothing to protect: a few bad cases at a run's end are no outage.
local outage = state.streak >= OUTAGE_STREAK and ask.untried
if state.failing_since == 0 and (ask.refusals > 0 or ask.hold_ms > 0 or outage) then state.failing_since = now end

-- How many may start now, and if none, how long to wait.
local limit = state.window > 0 and math.min(ask.concurrency, math.floor(state.window)) or ask.concurrency
local free = limit - held_by_others - ask.held
local share = math.ceil(limit / (rivals + 1))
if hungriest < share then free = math.min(free, share - ask.held) end
local allowed, wait_ms = math.max(0, free), 0

local function allow(count, otherwise_ms)
  allowed = math.max(0, math.min(allowed, count))
  if count < 1 then wait_ms = math.max(wait_ms, otherwise_ms) end
end

local elapsed_ms = math.max(0, now - state.filled_at)
if ask.rpm > 0 then
  local per_ms = ask.rpm / 60000
  state.requests = math.min(math.max(1, per_ms * 1000 * BURST_S), state.requests + per_ms * elapsed_ms + ask.unspent)
  allow(math.floor(state.requests), (1 - state.requests) / per_ms)
end
if ask.tpm > 0 then
  -- A request's size is known only afterwards, so this bucket may go into debt.
  local per_ms = ask.tpm / 60000
  state.tokens = math.min(per_ms * 1000 * BURST_S, state.tokens + per_ms * elapsed_ms - ask.tokens_owed)
  allow(state.tokens < 0 and 0 or math.max(1, math.floor(state.tokens / ask.tokens_each)), -state.tokens / per_ms)
end
state.filled_at = now
if now < state.hold_until then allow(0, state.hold_until - now) end
if outage then allow(now >= state.probe_at and 1 or 0, state.probe_at - now) end

local permits, messages = math.min(allowed, ask.waiting), {}
local room = math.min(allowed - permits, ask.room)
local function pop(first, last)
  for _ = 1, 2 do  -- An even share for each run, then what the short queues left over.
    for i = first, last do
      local count = math.ceil((room - #messages) / (last - i + 1))
      for _, message in ipairs(count > 0 and redis.call('RPOP', KEYS[i], count) or {}) do
        messages[#messages + 1] = message
      end
    end
  end
end
if not outage then pop(3, 2 + ask.retry_queues) end
pop(3 + ask.retry_queues, #KEYS)
-- The untried slots may need no call on this route, and an outage that nothing probes would never end.
if outage then pop(3, 2 + ask.retry_queues) end

local granted = permits + #messages
if ask.rpm > 0 then state.requests = state.requests - granted end
if ask.tpm > 0 then state.tokens = state.tokens - granted * ask.tokens_each end
if outage and granted > 0 then
  state.probe_at = now + math.max(250, math.min(15000, (now - state.failing_since) / 4))
end

-- During a hold too, or the first to ask afterwards would take every permit.
local hungry = (granted >= free or outage or now < state.hold_until) and granted < ask.waiting + ask.room
if ask.held + granted > 0 or hungry then
  redis.call('HSET', KEYS[2], ask.worker,
             string.format('%d %d %d', ask.held + granted, hungry and 1 or 0, now + HOLDER_TTL_MS))
  redis.call('PEXPIRE', KEYS[2], HOLDER_TTL_MS)
else
  redis.call('HDEL', KEYS[2], ask.worker)
end
local fields = {}
for name, value in pairs(state) do fields[#fields + 1] = name; fields[#fields + 1] = value end
redis.call('HSET', KEYS[1], unpack(fields))
redis.call('PEXPIRE', KEYS[1], math.ceil(math.max(0, state.hold_until - now)) + 60000)

local stalled = state.failing_since > 0 and (outage or now < state.hold_until)
return {permits, messages, math.ceil(wait_ms), outage and 1 or 0,
        stalled and math.ceil(now - state.failing_since + 1) or 0, state.resumes}
