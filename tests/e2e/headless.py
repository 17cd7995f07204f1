"""A headless Neovim with the plugin, driven through its own RPC. NVIM_PROGRAM can name which Neovim."""

import os
import subprocess

import msgpack
from harness import BUILD, ROOT, Client, eventually

PROGRAM = os.environ.get("NVIM_PROGRAM", "nvim")
PLUGIN = ROOT / "client/editors/nvim"
VIRTUAL_TEXT = """
local lines, namespace = {}, vim.api.nvim_create_namespace(...)
for _, mark in ipairs(vim.api.nvim_buf_get_extmarks(0, namespace, 0, -1, { details = true })) do
  for _, line in ipairs(vim.list_extend({ mark[4].virt_text }, mark[4].virt_lines or {})) do
    table.insert(lines, line[1][1])
  end
end
return table.concat(lines, "\\n")
"""


class Neovim:
    def __init__(self, folder, env):
        path = self.path = folder / "nvim.sock"
        env = env | {"PATH": f"{BUILD}:{env['PATH']}"}
        command = [PROGRAM, "--clean", "--headless", "-n", "--listen", path, "--cmd", f"set rtp^={PLUGIN}"]
        quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        self.process = subprocess.Popen(command, env=env, cwd=folder, **quiet)

        def attempt():
            assert self.process.poll() is None
            try:
                return Client(path)
            except OSError:
                return None

        self.client = eventually(attempt)
        self.lua("_G.said = {}; vim.notify = function(message) table.insert(said, message) end")

    def call(self, method, *arguments):
        self.client.last_id += 1
        self.client.socket.sendall(msgpack.packb([0, self.client.last_id, f"nvim_{method}", arguments]))
        return self.client.wait(self.client.last_id)

    def lua(self, code, *arguments):
        return self.call("exec_lua", code, arguments)

    def setup(self, **options):
        self.lua("require('moe').setup(...)", options)

    def command(self, line):
        self.call("command", line)

    def type(self, keys):
        self.call("input", keys)

    def write(self, *lines):
        self.call("buf_set_lines", 0, 0, -1, True, lines)

    def text(self):
        return "\n".join(self.call("buf_get_lines", 0, 0, -1, True))

    def shown(self, part="ghost"):
        return self.lua(VIRTUAL_TEXT, f"moe.{part}")

    def said(self):
        return self.lua("return said")

    def until(self, condition):
        """As `eventually`, but an error in the editor fails the test at once."""
        return eventually(lambda: self.assert_no_error() or condition())

    def assert_no_error(self):
        assert self.call("get_vvar", "errmsg") == ""

    def close(self):
        self.client.socket.close()
        self.process.kill()
        self.process.wait()
        self.path.unlink(missing_ok=True)
