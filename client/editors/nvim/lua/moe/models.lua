-- Which model has each role, "chat" or "completion": the one just picked, the options', or the one picked last time.
local options = require("moe.config").options
local rpc = require("moe.rpc")
local util = require("moe.util")

local models = {}

local remembered = {} -- by role; false once it is known that there is none

local function file_of(role)
  return ("%s/moe-%s-model"):format(vim.fn.stdpath("data"), role)
end

function models.of(role)
  if remembered[role] == nil then
    remembered[role] = vim.fn.filereadable(file_of(role)) == 1 and vim.fn.readfile(file_of(role))[1] or false
  end
  return options[role .. "_model"] or remembered[role]
end

local function choose(role, name)
  options[role .. "_model"] = name
  local saved, failure = pcall(function()
    vim.fn.mkdir(vim.fn.stdpath("data"), "p")
    vim.fn.writefile({ name }, file_of(role))
  end)
  if not saved then
    util.complain("the choice will not be remembered: " .. failure)
  end
end

local function choices_among(rows, role)
  local choices = {}
  for _, row in ipairs(rows) do
    if vim.tbl_contains(row.capabilities or {}, role) then
      for _, name in ipairs(#row.names > 0 and row.names or { row.id }) do
        table.insert(choices, { name = name, bytes = row.size_bytes })
      end
    end
  end
  return choices
end

local function describe(choice)
  return ("%s (%.1f GB)"):format(choice.name, choice.bytes / 1e9)
end

-- on_picked(name) is not called if the user declines.
function models.pick(role, on_picked)
  rpc.request("list", {}, function(failure, rows)
    local choices = failure and {} or choices_among(rows, role)
    if #choices == 0 then
      return util.complain(failure or ("no model for %s is stored; get one with `moe pull`"):format(role))
    end
    vim.ui.select(choices, { prompt = ("Model for %s:"):format(role), format_item = describe }, function(choice)
      if choice then
        choose(role, choice.name)
      end
      if choice and on_picked then
        on_picked(choice.name)
      end
    end)
  end)
end

-- Calls on_known(name), after asking for one if need be.
function models.with(role, on_known)
  if models.of(role) then
    on_known(models.of(role))
  else
    models.pick(role, on_known)
  end
end

return models
