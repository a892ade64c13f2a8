-- One exchange. KEYS are the buckets, ARGV[1] is a fleetlimit.Request, and the
-- result is a fleetlimit.Reply.

-- Wants are granted this far ahead, so that a busy process need not ask for each.
local HORIZON = 0.05
local COLD_AFTER = 10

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
