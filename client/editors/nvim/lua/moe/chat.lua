-- The chat buffer. The conversation is kept apart from its text, so that no line of a message can pass for a heading.
local models = require("moe.models")
local options = require("moe.config").options
local rpc = require("moe.rpc")
local util = require("moe.util")

local chat = {}

local HEADING = "## You"
local namespace = vim.api.nvim_create_namespace("moe.chat")

local buffer, heading_mark
local messages = {}
local stop -- ends the reply, while there is one

local function line_count()
  return vim.api.nvim_buf_line_count(buffer)
end

local function edit(change, ...)
  vim.bo[buffer].modifiable = true
  change(buffer, ...)
  vim.bo[buffer].modifiable = not stop
end

-- A window whose cursor is on the last line follows the text.
local function append(text, highlight)
  local row = line_count() - 1
  local column = #util.text_of(buffer, row, row + 1)
  local following = vim.tbl_filter(function(window)
    return vim.api.nvim_win_get_cursor(window)[1] == row + 1
  end, vim.fn.win_findbuf(buffer))
  edit(vim.api.nvim_buf_set_text, row, column, row, column, util.lines_of(text))
  local end_row = line_count() - 1
  local end_column = #util.text_of(buffer, end_row, end_row + 1)
  if highlight then
    local mark = { end_row = end_row, end_col = end_column, hl_group = highlight }
    vim.api.nvim_buf_set_extmark(buffer, namespace, row, column, mark)
  end
  for _, window in ipairs(following) do
    vim.api.nvim_win_set_cursor(window, { end_row + 1, end_column })
  end
end

local function begin_draft()
  append(HEADING .. "\n\n")
  heading_mark = vim.api.nvim_buf_set_extmark(buffer, namespace, line_count() - 3, 0, { right_gravity = false })
end

local function draft()
  local row = vim.api.nvim_buf_get_extmark_by_id(buffer, namespace, heading_mark, {})[1]
  local text = util.text_of(buffer, util.text_of(buffer, row, row + 1) == HEADING and row + 1 or row, -1)
  return (text:gsub("^\n+", ""):gsub("%s+$", ""))
end

local function converse(model, question)
  local drafted, answer, reasoning = line_count(), "", false
  local conversation = vim.list_extend(vim.list_slice(messages), { { role = "user", content = question } })

  -- With no answer, the question is a draft again.
  local function finish(failure, result)
    stop = nil
    if answer == "" then
      edit(vim.api.nvim_buf_set_lines, drafted, -1, false, {})
    else
      messages = vim.list_extend(conversation, { { role = "assistant", content = answer } })
      append("\n\n")
      begin_draft()
    end
    if failure or (result and (answer == "" or result.finish_reason == "length")) then
      util.complain(failure or answer == "" and "the model gave no answer" or "the answer reached its limit of tokens")
    end
  end

  local request = vim.tbl_extend("force", options.chat, { model = model, messages = conversation })
  local cancel = rpc.request("chat", request, finish, function(delta)
    if delta.reasoning_content then
      append(delta.reasoning_content, "MoeReasoning")
      reasoning = true
    end
    if delta.content then
      append((reasoning and "\n\n" or "") .. delta.content)
      answer, reasoning = answer .. delta.content, false
    end
  end)
  stop = function(abandoned)
    cancel()
    stop = nil
    if not abandoned then
      finish()
    end
  end
  append(("\n\n## %s\n\n"):format(model))
end

function chat.send()
  models.with("chat", function(model)
    if stop then
      util.complain("an answer is under way; :Moe stop ends it")
    elseif buffer and draft() ~= "" then
      converse(model, draft())
    end
  end)
end

function chat.stop()
  if stop then
    stop()
  end
end

local function forget()
  if stop then
    stop(true)
  end
  buffer, messages = nil, {}
end

local function create()
  buffer = vim.api.nvim_create_buf(false, true)
  vim.api.nvim_buf_set_name(buffer, "moe://chat")
  vim.bo[buffer].filetype = "markdown"
  vim.keymap.set("n", "<CR>", chat.send, { buffer = buffer, desc = "Send the message" })
  vim.keymap.set("n", "<C-c>", chat.stop, { buffer = buffer, desc = "Stop the answer" })
  vim.api.nvim_create_autocmd("BufUnload", { buffer = buffer, callback = forget })
  begin_draft()
end

local function show()
  if not buffer then
    local unloaded = vim.fn.bufnr("^moe://chat$")
    if unloaded > 0 then
      vim.api.nvim_buf_delete(unloaded, { force = true })
    end
    create()
  end
  local window = vim.fn.bufwinid(buffer)
  if window < 0 then
    vim.cmd("botright vertical sbuffer " .. buffer)
    vim.cmd("setlocal wrap linebreak nonumber norelativenumber")
  else
    vim.api.nvim_set_current_win(window)
  end
  vim.api.nvim_win_set_cursor(0, { line_count(), 0 })
end

-- Adds `quoted`, which may be nil, to the draft. A question that is not empty is added too, and sent.
function chat.open(question, quoted)
  show()
  if stop and (quoted or question ~= "") then
    return util.complain("an answer is under way; :Moe stop ends it")
  end
  if quoted then
    append((draft() ~= "" and "\n\n" or "") .. quoted .. "\n\n")
  end
  if question ~= "" then
    append((util.text_of(buffer, -2, -1) ~= "" and "\n\n" or "") .. question)
    chat.send()
  end
end

return chat
