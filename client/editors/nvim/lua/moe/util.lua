local util = {}

function util.complain(message)
  vim.notify("moe: " .. message, vim.log.levels.WARN)
end

function util.lines_of(text)
  return vim.split(text:gsub("\r\n", "\n"), "\n", { plain = true })
end

-- Rows count from 0, and `last` is left out.
function util.text_of(buffer, first, last)
  return table.concat(vim.api.nvim_buf_get_lines(buffer, first, last, false), "\n")
end

function util.name_of(buffer)
  return vim.fn.fnamemodify(vim.api.nvim_buf_get_name(buffer), ":.")
end

-- As a Markdown block, whose fence is longer than any in the text.
function util.fenced(text, language)
  local fence = "```"
  while text:find(fence, 1, true) do
    fence = fence .. "`"
  end
  return fence .. language .. "\n" .. text .. "\n" .. fence
end

-- For virt_lines and virt_text, which know no tab stops.
function util.virtual_lines(text, buffer, highlight)
  local tab = (" "):rep(vim.bo[buffer].tabstop)
  return vim.tbl_map(function(line)
    return { { (line:gsub("\t", tab):gsub("%c", "?")), highlight } }
  end, util.lines_of(text))
end

return util
