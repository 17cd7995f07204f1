-- What a configuration may call. :help moe-lua
local moe = {}

function moe.setup(options)
  require("moe.config").change(options or {})
end

function moe.suggestion()
  return require("moe.ghost").suggestion()
end

return moe
