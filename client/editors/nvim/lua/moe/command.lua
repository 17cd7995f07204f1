-- :Moe and its verbs.
local chat = require("moe.chat")
local ghost = require("moe.ghost")
local models = require("moe.models")
local rewrite = require("moe.rewrite")
local util = require("moe.util")

local command = {}

local ROLES = { "chat", "completion" }
local verbs = { toggle = ghost.toggle }

function verbs.chat(question, call)
  local quoted = call.range > 0 and util.fenced(util.text_of(0, call.line1 - 1, call.line2), vim.bo.filetype) or nil
  chat.open(question, quoted)
end

function verbs.rewrite(instruction, call)
  rewrite.start(math.max(call.line1 - 1, 0), math.max(call.line2, 1), instruction)
end

function verbs.model(role)
  role = role == "" and "chat" or vim.trim(role)
  if not vim.tbl_contains(ROLES, role) then
    return util.complain("a model is picked for chat or for completion")
  end
  models.pick(role)
end

function verbs.stop()
  chat.stop()
  rewrite.stop()
end

local function verb_names()
  local names = vim.tbl_keys(verbs)
  table.sort(names)
  return names
end

function command.run(call)
  local name, rest = call.args:match("^(%S*)%s*(.*)")
  local verb = verbs[name == "" and "chat" or name]
  if not verb then
    return util.complain(("there is no :Moe %s; try %s"):format(name, table.concat(verb_names(), ", ")))
  end
  verb(rest, call)
end

function command.complete(start, line)
  local words = line:match("Moe%s+%S*$") and verb_names() or line:match("Moe%s+model%s+%S*$") and ROLES or {}
  return vim.tbl_filter(function(word)
    return vim.startswith(word, start)
  end, words)
end

return command
