-- The options, which setup() changes in place. :help moe-options
local config = {
  options = {
    moe = "moe",
    socket = false,
    chat_model = false,
    completion_model = false,
    suggest = true,
    delay_ms = 50,
    lines_before = 128,
    lines_after = 32,
    other_files = 2,
    completion = { max_tokens = 64, temperature = 0, stop = "\n\n" },
    chat = {},
  },
}

local TYPES = { socket = "string", chat_model = "string", completion_model = "string" }

-- A wrong option is an error, and changes nothing.
function config.change(changes)
  for name, value in pairs(changes) do
    if config.options[name] == nil then
      error(("moe: there is no option %q; see :help moe-options"):format(name), 0)
    end
    local wanted = TYPES[name] or type(config.options[name])
    if type(value) ~= wanted then
      error(("moe: %s must be a %s"):format(name, wanted), 0)
    end
    if wanted == "number" and (value < 0 or value % 1 ~= 0) then
      error(("moe: %s must be a whole number from 0"):format(name), 0)
    end
  end
  for name, value in pairs(changes) do
    config.options[name] = type(value) == "table" and vim.tbl_extend("force", config.options[name], value) or value
  end
end

return config
