-- One connection to moed, made when it is first needed and again after it is lost. Neovim's own RPC channels block, and
-- cannot take deltas, so this uses a pipe. Nothing here waits, and callbacks run where the API may be used.
local options = require("moe.config").options
local uv = vim.uv or vim.loop

local rpc = {}

local REQUEST, RESPONSE, NOTIFICATION = 0, 1, 2

local last_id = 0
local link -- { pipe; open, the requests by id; unsent, their messages until the pipe is connected }

local function drop(lost, reason)
  if link ~= lost then
    return
  end
  link = nil
  if lost.pipe then
    lost.pipe:close()
  end
  for _, request in pairs(lost.open) do
    request.on_done(reason)
  end
end

local function dispatch(from, message)
  if message[1] == RESPONSE then
    local request = from.open[message[2]]
    from.open[message[2]] = nil
    if request then
      request.on_done(message[3] ~= vim.NIL and message[3][2] or nil, message[4])
    end
  elseif message[1] == NOTIFICATION and message[2] == "delta" then
    local request = from.open[message[3][1]]
    if request and request.on_delta then
      request.on_delta(message[3][2])
    end
  end
end

-- Each message is scheduled apart, so that a callback's error costs no other.
local function listen(to)
  local unpack_next = vim.mpack.Unpacker()
  to.pipe:read_start(function(_, data)
    local at = 1
    while data and at <= #data do
      local valid, message
      valid, message, at = pcall(unpack_next, data, at)
      if not valid or (message ~= nil and type(message) ~= "table") then
        data = nil
      elseif message then
        vim.schedule_wrap(dispatch)(to, message)
      end
    end
    if not data then
      to.pipe:read_stop()
      vim.schedule_wrap(drop)(to, "the connection to moed was lost")
    end
  end)
end

local function run_moe(arguments, on_done)
  if vim.fn.executable(options.moe) == 0 then
    return vim.schedule_wrap(on_done)(("there is no program %q; see :help moe-options"):format(options.moe))
  end
  local output = {}
  local function keep(_, lines, stream)
    output[stream] = vim.trim(table.concat(lines, "\n"))
  end
  vim.fn.jobstart({ options.moe, unpack(arguments) }, {
    stdin = "null",
    stdout_buffered = true,
    stderr_buffered = true,
    on_stdout = keep,
    on_stderr = keep,
    on_exit = function(_, status)
      on_done(status ~= 0 and ("%s failed: %s"):format(options.moe, output.stderr) or nil, output.stdout)
    end,
  })
end

-- `moe` starts the daemon, knows where it listens, and checks whose it is.
local function find_socket(on_done)
  if options.socket then
    return on_done(nil, options.socket)
  end
  run_moe({ "ps" }, function(not_started)
    if not_started then
      return on_done(not_started)
    end
    run_moe({ "status", "--json" }, function(failure, output)
      local valid, status = pcall(vim.json.decode, output)
      local path = valid and type(status) == "table" and status.socket
      on_done(failure or not path and options.moe .. " did not say where moed listens", path)
    end)
  end)
end

local function connect(new)
  find_socket(function(failure, path)
    if failure then
      return drop(new, failure)
    end
    new.pipe = uv.new_pipe(false)
    local function on_connect(refusal)
      if refusal then
        return drop(new, ("cannot reach moed at %s (%s); `moe ps` starts it"):format(path, refusal))
      end
      listen(new)
      for _, waiting in ipairs(new.unsent) do
        if new.open[waiting.id] then
          new.pipe:write(waiting.bytes)
        end
      end
      new.unsent = nil
    end
    new.pipe:connect(path, vim.schedule_wrap(on_connect))
  end)
end

-- on_done(failure, result) is called once, later. With on_delta(delta) the reply is streamed. Returns a function that
-- cancels the request, after which neither is called.
function rpc.request(method, parameters, on_done, on_delta)
  last_id = last_id + 1
  local id = last_id
  parameters = vim.tbl_extend("force", parameters, { stream = on_delta and true })
  local bytes = vim.mpack.encode({ REQUEST, id, method, { parameters } })
  if not link then
    link = { open = {}, unsent = {} }
    connect(link)
  end
  local via = link
  via.open[id] = { on_done = on_done, on_delta = on_delta }
  if via.unsent then
    table.insert(via.unsent, { id = id, bytes = bytes })
  else
    via.pipe:write(bytes)
  end
  return function()
    if via.open[id] and via == link and not via.unsent then
      via.pipe:write(vim.mpack.encode({ NOTIFICATION, "cancel", { { id = id } } }))
    end
    via.open[id] = nil
  end
end

return rpc
