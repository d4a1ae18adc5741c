-- One round of load. Each of wrk's threads has one node.
--
-- Left to itself, wrk hangs up on the requests that are open when its time ends, and
-- nobody knows which of them were charged. So this script stops sending first. Each thread
-- prints "idle" once it has all its answers, and the benchmark then interrupts wrk.

local ffi = require("ffi")
ffi.cdef [[
  struct timespec { long seconds, nanoseconds; };
  int clock_gettime(int clock, struct timespec *time);
]]
local monotonic, time = 1, ffi.new("struct timespec")

local function now()
  ffi.C.clock_gettime(monotonic, time)
  return tonumber(time.seconds) + tonumber(time.nanoseconds) / 1e9
end

local nextPort = os.getenv("PORTS"):gmatch("%d+")
local text = os.getenv("REQUEST")
local busy = tonumber(os.getenv("CONNECTIONS_EACH"))
local length = tonumber(os.getenv("ROUND_SECONDS"))
local begun

function setup(thread)
  thread.addr = wrk.lookup(wrk.host, nextPort())[1]
end

function request()
  begun = begun or now()
  if now() - begun < length then
    return text
  end
  busy = busy - 1
  if busy == 0 then
    io.write("idle " .. now() - begun .. "\n") -- print writes the newline apart, so two threads' lines could mix
    io.stdout:flush()
  end
  return "" -- nothing is sent, so this connection asks for no more
end

function done(summary, latency)
  local e = summary.errors
  print(string.format("answered %d failed %d p50 %d p99 %d", summary.requests,
    e.connect + e.read + e.write + e.status + e.timeout, latency:percentile(50), latency:percentile(99)))
end
