-- Rewrites lines as told. The new text shows below them as it comes, and replaces them in one change once it is whole.
local models = require("moe.models")
local options = require("moe.config").options
local rpc = require("moe.rpc")
local util = require("moe.util")

local rewrite = {}

local BRIEF = "%s\n\nRewrite the text above as follows: %s\n\n"
  .. "Answer with the new text alone, in one code block, and keep its indentation."

local namespace = vim.api.nvim_create_namespace("moe.rewrite")
local under_way = {} -- a set of { buffer, original, mark, preview, cancel }

-- Models put words around the block, whatever they are told.
local function unfenced(answer)
  local fence, rest = ("\n" .. answer):match("\n(```+)[^\n]*\n(.*)")
  if not fence then
    return (answer:gsub("^\n+", ""):gsub("%s+$", ""))
  end
  rest = "\n" .. rest .. "\n"
  return (rest:match("^(.-)\n" .. fence .. "%s*\n") or rest:gsub("%s+$", "")):sub(2)
end

-- The rows that the lines have moved to, or nothing if their buffer has gone.
local function rows_of(job)
  if not vim.api.nvim_buf_is_loaded(job.buffer) then
    return
  end
  local mark = vim.api.nvim_buf_get_extmark_by_id(job.buffer, namespace, job.mark, { details = true })
  return mark[1], mark[3] and mark[3].end_row + 1
end

local function finish(job)
  under_way[job] = nil
  if vim.api.nvim_buf_is_loaded(job.buffer) then
    vim.api.nvim_buf_del_extmark(job.buffer, namespace, job.mark)
    vim.api.nvim_buf_del_extmark(job.buffer, namespace, job.preview or job.mark)
  end
end

local function preview(job, text)
  local first, last = rows_of(job)
  if not first then
    job.cancel()
    return finish(job)
  end
  local mark = { id = job.preview, virt_lines = util.virtual_lines(text, job.buffer, "MoeSuggestion") }
  last = math.min(last, vim.api.nvim_buf_line_count(job.buffer))
  job.preview = vim.api.nvim_buf_set_extmark(job.buffer, namespace, last - 1, 0, mark)
end

-- Returns why not, if it does not.
local function replace(job, result)
  local first, last = rows_of(job)
  local text = unfenced(result.message.content)
  if result.finish_reason ~= "stop" then
    return "the answer was cut short"
  elseif text == "" then
    return "the answer was empty"
  elseif not first or util.text_of(job.buffer, first, last) ~= job.original then
    return "the lines were changed meanwhile"
  elseif not vim.bo[job.buffer].modifiable then
    return "the buffer is not modifiable"
  end
  vim.api.nvim_buf_call(job.buffer, function()
    vim.cmd("let &l:undolevels = &l:undolevels") -- ends the undo step of any typing
  end)
  vim.api.nvim_buf_set_lines(job.buffer, first, last, true, util.lines_of(text))
end

local function begin(model, buffer, first, last, instruction)
  local job, answer = { buffer = buffer, original = util.text_of(buffer, first, last) }, ""
  local extent = { end_row = last - 1, end_col = #util.text_of(buffer, last - 1, last), hl_group = "MoeRewriting" }
  job.mark = vim.api.nvim_buf_set_extmark(buffer, namespace, first, 0, extent)
  under_way[job] = true

  local content = BRIEF:format(util.fenced(job.original, vim.bo[buffer].filetype), instruction)
  local messages = { { role = "user", content = content } }
  local request = vim.tbl_extend("force", options.chat, { model = model, messages = messages })
  job.cancel = rpc.request("chat", request, function(failure, result)
    failure = failure or replace(job, result)
    finish(job)
    if failure then
      util.complain("nothing was rewritten: " .. failure)
    end
  end, function(delta)
    answer = answer .. (delta.content or "")
    preview(job, unfenced(answer))
  end)
end

-- Rows of the current buffer, from 0, with `last` left out. An empty instruction is asked for.
function rewrite.start(first, last, instruction)
  local buffer = vim.api.nvim_get_current_buf()
  local tick = vim.api.nvim_buf_get_changedtick(buffer)
  local function on_told(told)
    if not told or told == "" then
      return
    end
    models.with("chat", function(model)
      if not vim.api.nvim_buf_is_loaded(buffer) or vim.api.nvim_buf_get_changedtick(buffer) ~= tick then
        return util.complain("nothing was rewritten: the buffer was changed meanwhile")
      end
      begin(model, buffer, first, last, told)
    end)
  end
  if instruction == "" then
    vim.ui.input({ prompt = "Rewrite how? " }, on_told)
  else
    on_told(instruction)
  end
end

function rewrite.stop()
  for job in pairs(under_way) do
    job.cancel()
    finish(job)
  end
end

return rewrite
