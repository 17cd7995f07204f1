-- The command, keys and events. The rest is loaded when one of them is first used.
if vim.g.loaded_moe then
  return
end
vim.g.loaded_moe = true

local function later(module, name, argument)
  return function()
    require(module)[name](argument)
  end
end

vim.api.nvim_create_user_command("Moe", function(call)
  require("moe.command").run(call)
end, {
  nargs = "*",
  range = true,
  desc = "Chat, rewrite, or pick a model",
  complete = function(start, line)
    return require("moe.command").complete(start, line)
  end,
})

for _, key in ipairs({
  { "<M-l>", "<Plug>(moe-accept)", later("moe.ghost", "accept", "all") },
  { "<M-j>", "<Plug>(moe-accept-line)", later("moe.ghost", "accept", "line") },
  { "<M-w>", "<Plug>(moe-accept-word)", later("moe.ghost", "accept", "word") },
  { "<M-e>", "<Plug>(moe-dismiss)", later("moe.ghost", "dismiss") },
}) do
  local default, plug, action = unpack(key)
  vim.keymap.set("i", plug, action)
  if vim.fn.hasmapto(plug, "i") == 0 and vim.fn.maparg(default, "i") == "" then
    vim.keymap.set("i", default, plug, { remap = true })
  end
end

local function link_highlights()
  vim.cmd("highlight default link MoeSuggestion Comment")
  vim.cmd("highlight default link MoeReasoning Comment")
  vim.cmd("highlight default link MoeRewriting DiffChange")
end
link_highlights()

local group = vim.api.nvim_create_augroup("moe", {})
local function on(events, pattern, callback)
  vim.api.nvim_create_autocmd(events, { group = group, pattern = pattern, callback = callback })
end
on({ "TextChangedI", "CursorMovedI" }, "*", later("moe.ghost", "update"))
on("ModeChanged", { "i*:*", "*:i" }, later("moe.ghost", "update"))
on("BufLeave", "*", later("moe.context", "remember"))
on("ColorScheme", "*", link_highlights)
