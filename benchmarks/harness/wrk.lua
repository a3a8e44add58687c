-- Arguments: a file with a body on each line, this run's number, how many connections start in turn
-- over the first second, and the groups to send.
local threads, bodies, groups, sent, run = {}, {}, {}, 0
good = 0

function setup(thread)
  table.insert(threads, thread)
end

function init(arguments)
  for line in io.lines(arguments[1]) do
    table.insert(bodies, line)
  end
  run, groups = arguments[2], { unpack(arguments, 4) }
  local staggered, started = tonumber(arguments[3]), 0
  if staggered > 0 then
    function delay()
      started = started + 1
      return started <= staggered and 1000 * started / staggered or 0
    end
  end
end

function request()
  sent = sent + 1
  local round = math.floor(sent / #bodies)
  local number = string.format("%s.%d", run, round)
  local body = bodies[sent % #bodies + 1]:gsub("{number}", number)
  wrk.headers["X-Fairshot-Group"] = groups[sent % #groups + 1]
  return wrk.format("POST", nil, nil, body)
end

function response(status)
  if status == 200 then
    good = good + 1
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"replies": %d, "good": %d, "broken": %d, "seconds": %f, "p50": %f, "p99": %f}',
    summary.requests, threads[1]:get("good"),
    errors.connect + errors.read + errors.write + errors.timeout,
    summary.duration / 1e6, latency:percentile(50) / 1e6, latency:percentile(99) / 1e6
  ))
end
