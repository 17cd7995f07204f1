-- Suggestions, shown as ghost text at the cursor in Insert mode.
local context = require("moe.context")
local models = require("moe.models")
local options = require("moe.config").options
local rpc = require("moe.rpc")
local util = require("moe.util")

local ghost = {}

local namespace = vim.api.nvim_create_namespace("moe.ghost")
local timer = (vim.uv or vim.loop).new_timer()

local current -- { place; text, which is yet to be typed there; cancel, while more may come }
local last_failure -- is not repeated at each keystroke

local function cursor_place()
  local row, column = unpack(vim.api.nvim_win_get_cursor(0))
  local line = vim.api.nvim_get_current_line()
  local buffer = vim.api.nvim_get_current_buf()
  return { buffer = buffer, row = row - 1, before = line:sub(1, column), after = line:sub(column + 1) }
end

local function erase()
  if current and vim.api.nvim_buf_is_valid(current.place.buffer) then
    vim.api.nvim_buf_clear_namespace(current.place.buffer, namespace, 0, -1)
  end
end

-- Small models write the rest of the line again. What closes a bracket of the suggestion's own is no such echo.
local function without_echo(text, after)
  local rest = after ~= "" and vim.endswith(text, after) and text:sub(1, -#after - 1)
  local function count(pattern)
    return select(2, rest:gsub(pattern, ""))
  end
  return rest and count("[([{]") <= count("[)%]}]") and count('"') % 2 == 0 and rest or text
end

function ghost.suggestion()
  local text = current and without_echo(current.text:gsub("%s+$", ""), vim.trim(current.place.after))
  return text ~= "" and text or nil
end

local function draw()
  erase()
  local place = current.place
  if not ghost.suggestion() or not vim.deep_equal(place, cursor_place()) then
    return
  end
  local lines = util.virtual_lines(ghost.suggestion(), place.buffer, "MoeSuggestion")
  local mark = { virt_text = table.remove(lines, 1), virt_lines = lines, virt_text_pos = "inline", hl_mode = "combine" }
  if vim.fn.has("nvim-0.10") == 0 then -- it can only cover the rest of the line, so that is drawn again
    mark.virt_text_pos = "overlay"
    table.insert(mark.virt_text, util.virtual_lines(place.after, place.buffer, "Normal")[1][1])
  end
  vim.api.nvim_buf_set_extmark(place.buffer, namespace, place.row, #place.before, mark)
end

-- The place is kept, so that nothing is suggested there again.
function ghost.dismiss()
  timer:stop()
  erase()
  if current and current.cancel then
    current.cancel()
  end
  current = current and { place = current.place, text = "" }
end

function ghost.clear()
  ghost.dismiss()
  current = nil
end

local function ask(asked)
  if asked ~= current then
    return
  end
  local request = vim.tbl_extend("force", options.completion, context.around(asked.place))
  request.model = models.of("completion")
  request.stop = asked.place.after:find("%S") and "\n" or request.stop
  asked.cancel = rpc.request("complete", request, function(failure)
    asked.cancel = nil
    if failure and failure ~= last_failure then
      util.complain(failure)
    end
    last_failure = failure
  end, function(delta)
    asked.text = asked.text .. (delta.text or ""):gsub("\r", "")
    draw()
  end)
end

-- Whether the cursor got from the current place to this one by typing the start of the suggestion.
local function follows_suggestion(place)
  local old = current.place
  return place.buffer == old.buffer
    and place.row == old.row
    and place.after == old.after
    and #place.before > #old.before
    and vim.startswith(old.before .. current.text, place.before)
end

local function is_wanted()
  return options.suggest and vim.api.nvim_get_mode().mode == "i" and context.is_allowed(0) and models.of("completion")
end

-- After any change of text, cursor or mode.
function ghost.update()
  if not is_wanted() then
    return ghost.clear()
  end
  local place = cursor_place()
  if current and vim.deep_equal(place, current.place) then
    return
  end
  if current and follows_suggestion(place) then
    current.text = current.text:sub(#place.before - #current.place.before + 1)
    current.place = place
    if current.cancel or ghost.suggestion() then
      return draw()
    end
  end
  ghost.clear()
  local asked = { place = place, text = "" }
  current = asked
  timer:start(options.delay_ms, 0, function()
    vim.schedule_wrap(ask)(asked)
  end)
end

-- In 0.7, CTRL-C leaves Insert mode without any event.
vim.on_key(function(key)
  if key == "\3" and current then
    vim.schedule(ghost.update)
  end
end, namespace)

local PARTS = { all = ".*", line = "^\n*[^\n]*", word = "^%s*[%w_\128-\255]+" }

-- Inserts "all" of the suggestion, or its next "line" or "word".
function ghost.accept(part)
  ghost.update() -- keys that were typed ahead have had no event yet
  local text = ghost.suggestion()
  if not text then
    return
  end
  text = text:match(PARTS[part]) or text:match("^%s*.")
  local place, lines = current.place, util.lines_of(text)
  vim.api.nvim_buf_set_text(place.buffer, place.row, #place.before, place.row, #place.before, lines)
  vim.api.nvim_win_set_cursor(0, { place.row + #lines, #lines[#lines] + (#lines == 1 and #place.before or 0) })
  current.text, current.place = current.text:sub(#text + 1), cursor_place()
  if part == "all" or not (current.cancel or ghost.suggestion()) then
    ghost.clear()
  else
    draw()
  end
end

function ghost.toggle()
  options.suggest = not options.suggest
  ghost.update()
  vim.notify("moe: suggestions are " .. (options.suggest and "on" or "off"))
end

return ghost
