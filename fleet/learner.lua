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
local function learn(b, feedback)
  if feedback.admitted then b.refusing = NONE end
  if feedback.throttles == 0 then return false end
  if b.spell == NONE then b.spell = b.age end
  if b.refusing == NONE then b.refusing = b.age end
  b.throttled_at = b.age

  local receipt = feedback.throttled
  local fresh = receipt and receipt.born == b.born and receipt.cuts == b.cuts
  if fresh then b.noise = b.noise + feedback.throttles end
  if not fresh or b.rate >= BUSY_RATE and b.meter >= BUSY_RATE and b.noise < NOISE_THROTTLES then
    b.refused = b.refused + feedback.refused
    return false
  end

  local sending = min(max(b.meter, receipt.tokens / METER_SECONDS), b.pace > 0 and b.pace or b.rate)
  local estimate, plateau = sending * FIRST_CUT_TO, 0
  if b.mark_at == NONE then
    b.pooled_tokens, b.pooled_seconds = 0, 0
  else
    estimate, plateau = measure(b, receipt, sending)
  end
  b.mark_at, b.mark_sent, b.mark_tokens, b.refused = receipt.at, receipt.before, receipt.tokens, feedback.refused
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

