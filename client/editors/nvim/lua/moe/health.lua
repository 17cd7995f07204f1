-- :checkhealth moe. It must have its answers before it returns, so it alone waits for the daemon.
local models = require("moe.models")
local rpc = require("moe.rpc")

local health = {}

local PROTOCOL, PATIENCE_MS = 1, 30000

local function report(kind, ...)
  local reporter = vim.health or require("health") -- both it and its names changed after 0.7
  local say = reporter[kind] or reporter["report_" .. kind]
  say(...)
end

local function call(method, parameters)
  local answer
  local cancel = rpc.request(method, parameters, function(failure, result)
    answer = { failure, result }
  end)
  vim.wait(PATIENCE_MS, function()
    return answer ~= nil
  end, 10)
  cancel()
  return unpack(answer or { "moed does not answer" }, 1, 2)
end

-- Neither loads weights: a prompt that is laid out and found too long has shown that the model has the markers.
local PROBES = {
  chat = function(model)
    return (call("render", { model = model, messages = { { role = "user", content = "Hello" } } }))
  end,
  completion = function(model)
    local failure = call("complete", { model = model, prompt = "", suffix = "", context_size = 1 })
    return failure and not vim.startswith(failure, "context_overflow:") and failure
  end,
}

local function check_model(role)
  local model, advice = models.of(role), { "Pick one with :Moe model " .. role }
  if not model then
    return report("warn", ("no model is chosen for %s"):format(role), advice)
  end
  local _, row = call("inspect", { model = model })
  local remote = type(row) == "table" and row.settings and row.settings.remote
  if remote then -- it cannot be probed without running it
    return report("ok", ("%s: %s, which is forwarded to %s"):format(role, model, remote))
  end
  local failure = PROBES[role](model)
  if failure then
    report("error", ("%s: %s: %s"):format(role, model, failure), advice)
  else
    report("ok", ("%s: %s"):format(role, model))
  end
end

function health.check()
  report("start", "moed")
  local failure, info = call("info", {})
  if failure then
    return report("error", failure)
  elseif info.protocol ~= PROTOCOL then
    local advice = { "Use the plugin that came with this moed" }
    return report("error", ("moed speaks protocol %s, and this plugin %d"):format(info.protocol, PROTOCOL), advice)
  end
  report("ok", ("moed %s runs on %s"):format(info.version, info.devices[1].name))
  check_model("chat")
  check_model("completion")
end

return health
