-- What the model is shown around the cursor. All but the end of the prompt is kept the same from one keystroke to the
-- next, since the daemon reads again from the first token that differs.
local options = require("moe.config").options
local util = require("moe.util")

local context = {}

local STEP = 64 -- lines by which the prompt's start moves; also those taken from another file
local MOST_BYTES = 16384 -- of any one text, against files with very long lines

local excerpts = {} -- { filename, text }, the oldest first

local function is_continuation(text, at)
  local byte = text:byte(at)
  return byte and byte >= 0x80 and byte < 0xC0
end

local function start_of(text)
  local size = math.min(#text, MOST_BYTES)
  while size > 0 and is_continuation(text, size + 1) do
    size = size - 1
  end
  return text:sub(1, size)
end

local function end_of(text)
  local step = MOST_BYTES / 4
  local at = math.max(math.ceil((#text - MOST_BYTES) / step), 0) * step + 1
  while is_continuation(text, at) do
    at = at + 1
  end
  return text:sub(at)
end

function context.is_allowed(buffer)
  return vim.bo[buffer].buftype == "" and vim.b[buffer].moe_suggest ~= false and vim.b[buffer].moe_suggest ~= 0
end

-- Keeps the lines around the cursor of the current buffer, for suggestions in others.
function context.remember()
  local buffer, row = vim.api.nvim_get_current_buf(), vim.fn.line(".")
  local filename = util.name_of(buffer)
  if filename == "" or not context.is_allowed(buffer) then
    return
  end
  excerpts = vim.tbl_filter(function(excerpt)
    return excerpt.filename ~= filename
  end, excerpts)
  local first = math.max(row - STEP / 2, 0)
  table.insert(excerpts, { filename = filename, text = start_of(util.text_of(buffer, first, first + STEP)) })
  excerpts = vim.list_slice(excerpts, math.max(#excerpts - options.other_files, 1))
end

-- The options of `complete` for a place: { buffer, row, and the line's text before and after the cursor }.
function context.around(place)
  local buffer, row = place.buffer, place.row
  local first = math.max(math.floor((row - options.lines_before) / STEP) * STEP, 0)
  local above = first < row and util.text_of(buffer, first, row) .. "\n" or ""
  local below = util.text_of(buffer, row + 1, row + 1 + options.lines_after)
  local filename = util.name_of(buffer)
  local others = vim.tbl_filter(function(excerpt)
    return excerpt.filename ~= filename
  end, excerpts)
  return {
    prompt = end_of(above .. place.before),
    suffix = start_of(place.after .. "\n" .. below .. (below ~= "" and "\n" or "")),
    filename = filename,
    context = vim.list_slice(others, math.max(#others - options.other_files + 1, 1)),
  }
end

return context
