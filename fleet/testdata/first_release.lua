-- Learns the server's real rate for the whole fleet, as adaptive/learner.go does
-- for one process. At a throttle the server's bucket is empty, so the tokens
-- admitted between two throttles measure its refill. The pace is cut to just
-- below that, crosses it slowly on a plateau, and then climbs fast.
--
-- Times are seconds of the bucket's own age. NONE marks one that is not set.

local min, max = math.min, math.max
local NONE = -1

local FIRST_CUT_TO, DEEPEST_CUT_TO = 0.6, 1 / 3
local PLATEAU_DEPTH, PLATEAU_REQUESTS, PLATEAU_TRUST = 0.07, 50, 3
local SHORTEST_PLATEAU, LONGEST_PLATEAU = 3, 8
local ENOUGH_REQUESTS = 10 -- shorter measurements are pooled
local ADDITIVE_GAIN, LARGEST_STEP, HEADROOM = 0.05, 1.5, 4
local CALM, METER_SECONDS = 30, 0.5

-- Above BUSY_RATE a few throttles are noise: a large service refuses some
-- requests at any rate.
local BUSY_RATE, NOISE_SHARE, NOISE_THROTTLES = 100, 0.03, 3

local function forget_if_calm(b)
  -- A slow bucket is not calm merely because it has sent nothing.
  local quiet = b.age - b.throttled_at
  if b.spell ~= NONE and quiet >= CALM and (b.pace == 0 or quiet >= 4 * b.mark_tokens / b.pace) then
    b.spell, b.refusing, b.mark_at, b.noise, b.plateau = NONE, NONE, NONE, 0, 0
  end
  if b.mark_at == NONE then
    b.pace = b.probe and max(b.pace, b.rate) or 0
  end
end

-- Keeps a short outage from causing a long silence.
local function lowest_pace(b)
  return min(1 / min(0.5 + (b.age - b.spell) / 8, 60), b.rate / 4)
end

-- Returns the server's rate, and the plateau's length in tokens.
local function measure(b, receipt, sending)
  local tokens = max(receipt.before - b.mark_sent - b.refused, 0) + b.pooled_tokens
  local seconds = receipt.at - b.mark_at + b.pooled_seconds
  b.pooled_tokens, b.pooled_seconds = 0, 0
  if tokens / receipt.tokens < ENOUGH_REQUESTS then
    b.pooled_tokens, b.pooled_seconds = tokens, seconds
  end

  -- The server may have been up to one request short at either throttle.
  local estimate = (tokens + receipt.tokens / 2) / max(seconds, 0.001)
  local plateau = min(max(PLATEAU_REQUESTS * receipt.tokens, SHORTEST_PLATEAU * estimate),
    LONGEST_PLATEAU * estimate, PLATEAU_TRUST * tokens)
  if sending > 1.5 * b.estimate and sending > estimate then
    -- The rate has risen, by more than the average shows.
    estimate, plateau = math.sqrt(estimate * sending), plateau / 2
  end
  return min(max(estimate, sending * DEEPEST_CUT_TO), sending), plateau
end

-- Takes in a process's answers, and tells whether they cut the pace. Only a
-- request that was granted after the last cut can cause the next, so
-- simultaneous throttles make one.
local function learn(b, news)
  if news.admitted then b.refusing = NONE end
  if news.throttles == 0 then return false end
  if b.spell == NONE then b.spell = b.age end
  if b.refusing == NONE then b.refusing = b.age end
  b.throttled_at = b.age

  local receipt = news.throttled
  local fresh = receipt and receipt.born == b.born and receipt.cuts == b.cuts
  if fresh then b.noise = b.noise + news.throttles end
  if not fresh or b.rate >= BUSY_RATE and b.meter >= BUSY_RATE and b.noise < NOISE_THROTTLES then
    b.refused = b.refused + news.refused
    return false
  end

  local sending = min(max(b.meter, receipt.tokens / METER_SECONDS), b.pace > 0 and b.pace or b.rate)
  local estimate, plateau = sending * FIRST_CUT_TO, 0
  if b.mark_at == NONE then
    b.pooled_tokens, b.pooled_seconds = 0, 0
  else
    estimate, plateau = measure(b, receipt, sending)
  end
  b.mark_at, b.mark_sent, b.mark_tokens, b.refused = receipt.at, receipt.before, receipt.tokens, news.refused
  b.cuts, b.noise, b.stepped = b.cuts + 1, 0, b.age
  b.estimate, b.plateau, b.walked = max(estimate, lowest_pace(b)), plateau, 0
  b.pace = b.estimate * (1 - PLATEAU_DEPTH)
  return true
end

-- Climbs on a grant. A throttle would cut again before the next few.
local function climb(b, tokens, waited)
  b.sent, b.meter = b.sent + tokens, b.meter + tokens / METER_SECONDS
  b.noise = max(b.noise - NOISE_SHARE, 0)
  local seconds = b.age - b.stepped
  b.stepped = b.age
  if b.pace == 0 then return end

  if b.walked < b.plateau then
    b.walked = b.walked + tokens
    b.pace = b.estimate * (1 + PLATEAU_DEPTH * (2 * min(b.walked / b.plateau, 1) - 1))
    return
  end
  -- Above the limit, the pace spends the burst that was saved up meanwhile.
  local ceiling = HEADROOM * b.rate
  if b.probe then
    ceiling = waited and HEADROOM * b.meter or b.rate
  end
  local climbed = b.pace * 2 ^ min(seconds, 1) + ADDITIVE_GAIN * b.rate * seconds
  b.pace = max(b.pace, min(climbed, b.pace * LARGEST_STEP, ceiling))
end

-- A bucket is a queue of tokens, kept as three running totals:
--
--   issued  tokens granted or promised to tickets
--   filled  tokens that the limit has supplied
--   paced   tokens that the learned pace has supplied
--
-- A ticket starts at the value that issued had, and its turn comes when both
-- supplies have passed it. Under Probe only the pace counts.

local MARGIN = 0.075 -- seconds of refill left unused: requests arrive unevenly
local STATED_FOR = 30 -- how long the lowest limit outlasts the process that states it
local IDLE_LIFE, LONGEST_LIFE = 60, 86400
local EPSILON = 1e-4 -- the encoder keeps 14 digits

local function capacity_of(claim)
  return claim.burst - min(claim.rate * MARGIN, claim.burst / 2)
end

local function pace_capacity(b)
  return b.mark_at == NONE and b.capacity or max(b.pace * 0.02, 1)
end

-- Adds to both supplies. Neither may run further ahead of use than it holds.
local function supply(b, to_filled, to_paced)
  local filled, paced = b.filled + to_filled, b.paced + to_paced
  if b.pace == 0 then
    b.filled = min(filled, b.issued + b.capacity)
    b.paced = b.filled
  elseif b.probe then
    b.paced = min(paced, b.issued + pace_capacity(b))
    b.filled = b.paced
  else
    b.filled = min(filled, min(b.issued, paced) + b.capacity)
    b.paced = min(paced, min(b.issued, filled) + pace_capacity(b))
  end
end

local function empty(b)
  b.filled = min(b.filled, b.paced, b.issued)
  b.paced = b.filled
end

local function new_bucket(claim, clock)
  local level = claim.in_use and 0 or capacity_of(claim)
  return {
    born = clock, clock = clock, age = 0,
    rate = claim.rate, capacity = capacity_of(claim), probe = claim.probe, stated_at = 0,
    issued = 0, filled = level, paced = level, pace = 0,
    sent = 0, meter = 0, stepped = 0, cuts = 0, noise = 0,
    spell = NONE, refusing = NONE, throttled_at = NONE,
    mark_at = NONE, mark_sent = 0, mark_tokens = 0, refused = 0, pooled_tokens = 0, pooled_seconds = 0,
    estimate = 0, plateau = 0, walked = 0,
  }
end

local function differ(x, y) return math.abs(x - y) > 1e-9 * y end

-- The lowest limit wins. Tells whether the claim's differs from the bucket's.
local function state_limit(b, claim)
  local capacity = capacity_of(claim)
  if b.age - b.stated_at > STATED_FOR then
    b.rate, b.capacity, b.probe = claim.rate, capacity, claim.probe
  end
  local function differs() return differ(claim.rate, b.rate) or differ(capacity, b.capacity) or claim.probe ~= b.probe end
  local differed = differs()
  b.rate, b.capacity, b.probe = min(b.rate, claim.rate), min(b.capacity, capacity), b.probe and claim.probe
  if not differs() then b.stated_at = b.age end
  return differed
end

-- Returns the bucket as of clock, in microseconds, and whether the limits differ.
local function load(key, claim, clock)
  local value = redis.call('GET', key)
  local b = value and assert(cjson.decode(value)) or new_bucket(claim, clock)
  -- A clock that steps back, as after a failover, only stands still.
  local seconds = max(tonumber(clock) - tonumber(b.clock), 0) / 1e6
  b.clock, b.age = clock, b.age + seconds
  b.meter = b.meter * math.exp(-min(seconds / METER_SECONDS, 50))
  if b.meter < EPSILON then b.meter = 0 end

  local differs = state_limit(b, claim)
  forget_if_calm(b)
  supply(b, b.rate * seconds + claim.refund, b.pace * seconds + claim.refund)
  if learn(b, claim) or claim.rejoin then empty(b) end
  return b, differs
end

local function rate_in_force(b)
  if b.pace == 0 then return b.rate end
  return b.probe and b.pace or min(b.pace, b.rate)
end

-- The key lasts until the bucket is full again, and a while longer.
local function save(key, b)
  local life = min(IDLE_LIFE + max(b.issued + b.capacity - b.filled, 0) / rate_in_force(b), LONGEST_LIFE)
  redis.call('SET', key, cjson.encode(b), 'EX', string.format('%d', math.ceil(life)))
end

-- Returns the wait for tokens that start at a position, and the part of it that
-- the limit alone causes. A cost above the capacity leaves from a full bucket.
local function wait_for(b, start, tokens)
  local least, paced = 0, 0
  if not b.probe then least = max(start + min(tokens, b.capacity) - b.filled - EPSILON, 0) / b.rate end
  if b.pace > 0 then paced = max(start + min(tokens, pace_capacity(b)) - b.paced - EPSILON, 0) / b.pace end
  return max(least, paced), least
end

-- A request that needs the server's whole bucket leaves no room for the margin
-- there. It goes into the gap before the next request.
local function price(b, tokens)
  if b.probe or tokens <= b.capacity then return tokens end
  return tokens + min(b.rate * MARGIN, tokens / 50)
end

local function issue(b, tokens)
  local ticket = {born = b.born, start = b.issued, tokens = price(b, tokens)}
  b.issued = b.issued + ticket.tokens
  return ticket
end

local function is_valid(b, ticket)
  return ticket and ticket.born == b.born and ticket.start < b.issued
end

-- A ticket may pass to a waiter with another cost. One that is overdue keeps its
-- turn, but pays again for the tokens that the server's bucket could not hold.
local function redeem(b, ticket, tokens)
  local spilled = max(min(b.filled, b.paced) - ticket.start - max(b.capacity, b.rate), 0)
  local paid = max(ticket.tokens - spilled, 0)
  local change = paid - price(b, tokens)
  supply(b, change, change)
end

-- Takes a ticket back if it is the last or its turn has come. Any other would
-- let those ahead of it leave early.
local function take_back(b, ticket)
  if ticket.start + ticket.tokens >= b.issued - EPSILON then
    b.issued = ticket.start
    supply(b, 0, 0)
  elseif wait_for(b, ticket.start, ticket.tokens) == 0 then
    supply(b, ticket.tokens, ticket.tokens)
  else
    return false
  end
  return true
end

-- Returns a ticket that covers a larger cost, or nil if the cost must queue
-- anew. Those behind it would otherwise leave on the same tokens.
local function enlarge(b, ticket, tokens)
  local more = price(b, tokens) - ticket.tokens
  if more <= EPSILON then return ticket end
  if take_back(b, ticket) then return nil end
  supply(b, -more, -more)
  return {born = ticket.born, start = ticket.start - more, tokens = ticket.tokens + more}
end

-- One exchange. KEYS are the buckets, ARGV[1] is a shared.Request, and the
-- result is a shared.Reply.

-- Wants are granted this far ahead, so that a busy process need not ask for each.
local HORIZON = 0.05
local COLD_AFTER = 10

local request = cjson.decode(ARGV[1])
local time = redis.call('TIME')
local clock = time[1] .. string.format('%06d', tonumber(time[2]))
local buckets, states, delays = {}, {}, {}
local reply = {buckets = states, wait = 0, least = 0}

for i, claim in ipairs(request.buckets) do
  local b, differs = load(KEYS[i], claim, clock)
  buckets[i] = b
  states[i] = {
    differs = differs, sent = b.sent, wait = 0, cold = b.sent == 0 or b.age - b.stepped > COLD_AFTER,
    ticket = is_valid(b, claim.ticket) and claim.ticket or nil,
  }
end

local function start_of(i)
  return states[i].ticket and states[i].ticket.start or buckets[i].issued
end

-- Grants a want from all buckets, or from none. It then gets a ticket in those
-- that are short, and leaves the others free for other calls.
local function grant(want)
  local waits, longest, least = {}, 0, 0
  for i, b in ipairs(buckets) do
    states[i].ticket = states[i].ticket and enlarge(b, states[i].ticket, want[i])
    local wait, by_limit = wait_for(b, start_of(i), want[i])
    waits[i], longest, least = wait, max(longest, wait), max(least, by_limit)
    states[i].wait = max(states[i].wait, wait)
  end
  if longest > HORIZON then
    for i, b in ipairs(buckets) do
      if waits[i] > HORIZON and not states[i].ticket then states[i].ticket = issue(b, want[i]) end
    end
    reply.wait, reply.least = longest, least
    return false
  end

  for i, b in ipairs(buckets) do
    local ticket = states[i].ticket
    if ticket then redeem(b, ticket, want[i]) else issue(b, want[i]) end
    climb(b, want[i], ticket ~= nil or waits[i] > 0)
    states[i].ticket = nil
  end
  delays[#delays + 1] = longest
  return true
end

for _, want in ipairs(request.wants or {}) do
  if not grant(want) then break end
end

for i, b in ipairs(buckets) do
  local s = states[i]
  if s.ticket and not request.wants then
    if take_back(b, s.ticket) then
      s.ticket = nil
    else
      local wait, least = wait_for(b, s.ticket.start, s.ticket.tokens)
      s.wait, reply.wait, reply.least = wait, max(reply.wait, wait), max(reply.least, least)
    end
  end
  s.born, s.age, s.cuts, s.level = b.born, b.age, b.cuts, b.filled - start_of(i)
  s.capacity, s.limit, s.probe, s.rate = b.capacity, b.rate, b.probe, rate_in_force(b)
  s.calm = b.spell == NONE and NONE or b.age - b.throttled_at
  s.refused_for = b.refusing == NONE and NONE or b.throttled_at - b.refusing
  save(KEYS[i], b)
end

-- An empty table would be encoded as an object.
if #delays > 0 then reply.delays = delays end
return cjson.encode(reply)
