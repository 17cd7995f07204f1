"""What `make install` and `make deb` put in place: programs, units, manuals, the plugin and the shells' completions."""

import gzip
import re
import subprocess

import cli_fixtures
import pytest
from harness import BUILD, ROOT, environment


def output(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def make(folder, *arguments):
    stamp = f"CUDA_STAMP={folder}/stamp"  # so that the build is left as it is
    output("make", "--old-file=all", f"BUILD={BUILD}", stamp, *arguments, cwd=ROOT)


@pytest.fixture
def prefix(folder):
    make(folder, "install", f"PREFIX={folder}/usr")
    return folder / "usr"


def test_the_installed_programs_answer(moe, prefix):
    assert moe("run", moe.model("m"), "hi", program=prefix / "bin/moe")[0] == cli_fixtures.HELLO
    assert output("readlink", f"/proc/{moe.ask_daemon('info')['pid']}/exe") == f"{prefix}/bin/moed\n"


def test_uninstall_leaves_only_what_is_not_ours(folder):
    place = f"DESTDIR={folder}/a root", "PREFIX=/usr"
    make(folder, "install", *place)
    assert "ExecStart=/usr/bin/moed\n" in (folder / "a root/usr/share/systemd/user/moed.service").read_text()
    (folder / "a root/usr/bin/other").touch()
    make(folder, "uninstall", *place)
    assert [path.name for path in (folder / "a root").rglob("*") if path.is_file()] == ["other"]


@pytest.mark.parametrize(("scope", "place"), [("--user", "share/systemd/user"), ("--system", "lib/systemd/system")])
def test_the_units_are_sound(folder, prefix, scope, place):
    units = sorted((prefix / place).iterdir())
    variables = environment(folder, XDG_RUNTIME_DIR=folder, MANPATH=prefix / "share/man")
    command = ["systemd-analyze", scope, "--man=no", "verify", *units]
    run = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert len(units) >= 2 and run.returncode == 0 and "moed" not in run.stderr, run.stderr


def test_the_manuals_are_sound_and_have_every_verb_and_flag(moe, prefix):
    pages = {path.name: path for path in (prefix / "share/man").glob("*/*")}
    assert output("mandoc", "-Tlint", "-Wwarning", *pages.values()) == ""
    text = {name: re.sub(".\b", "", output("mandoc", "-Tascii", path)) for name, path in pages.items()}
    assert len(text) == 3 and not re.search("@[A-Z]+@", "".join(text.values()))

    def flags(help):
        return set(re.findall(r"^ +(?:-., )?(--[a-z-]+)", help, re.MULTILINE)) - {"--help", "--version"}

    verbs = re.findall(r"^  ([a-z]+)  ", moe("help")[0], re.MULTILINE)
    sections = dict(re.findall(r"^   moe ([a-z]+) (.*?)(?=^ {0,3}\S)", text["moe.1"], re.MULTILINE | re.DOTALL))
    assert list(sections) == verbs and "run" in verbs
    for verb in verbs:
        assert flags(sections[verb]) >= flags(moe("help", verb)[0])
    assert flags(text["moed.1"]) >= flags(output(BUILD / "moed", "--help")) > {"--socket"}


def test_neovim_finds_the_plugin_and_its_help(folder, prefix):
    script = "+help moe", "+lua io.write(vim.fn.exists(':Moe'), vim.fn.expand('%:t'), type(require('moe.rpc')))", "+qa"
    variables = environment(folder, XDG_DATA_DIRS=prefix / "share")
    assert output("nvim", "--headless", *script, env=variables) == "2moe.txttable"


@pytest.mark.heavy
def test_the_package_names_its_libraries_and_runs_unpacked(moe, folder):
    make(folder, "deb", f"DEB={folder}/deb", "DPKG_DEB_COMPRESSOR_LEVEL=1")
    (package,) = (folder / "deb").glob("moed_*.deb")
    assert output("dpkg-deb", "--field", package, "Version").strip() == moe.json("version")["moe"]
    assert re.search("libcurl.*libuv", output("dpkg-deb", "--field", package, "Depends"))
    assert re.search(r"driver for CUDA \d+ or|without CUDA", output("dpkg-deb", "--field", package, "Description"))
    output("dpkg-deb", "--extract", package, folder / "root")
    assert "ExecStart=/usr/bin/moed\n" in (folder / "root/usr/lib/systemd/user/moed.service").read_text()
    assert b".TH MOE 1" in gzip.decompress((folder / "root/usr/share/man/man1/moe.1.gz").read_bytes())
    assert moe("run", moe.model("m"), "hi", program=folder / "root/usr/bin/moe")[0] == cli_fixtures.HELLO


def test_a_purge_leaves_no_link_to_a_unit_that_is_gone(folder):
    wants = folder / "etc/systemd/system/sockets.target.wants"
    wants.mkdir(parents=True)
    (wants / "moed.socket").symlink_to(folder / "gone")
    (wants / "moed-http.socket").symlink_to(ROOT / "systemd/system/moed-http.socket")
    (folder / "rm").symlink_to("/bin/rm")  # the one program that it can find
    output(ROOT / "systemd/deb/postrm", "purge", env={"DPKG_ROOT": folder, "PATH": folder})
    assert [link.name for link in wants.iterdir()] == ["moed-http.socket"]


def test_what_tab_offers(moe):
    def offered(*words):
        also, *lines = moe("__complete", *words)[0].splitlines()
        return also, [line.split("\t")[0] for line in lines]

    moe("tag", moe.model("m"), "coder:small")
    moe("tag", moe.model("n"), "chatty")
    moe("load", "chatty")
    assert offered("p") == ("nothing", ["pull", "ps", "purge"])
    assert offered("help", "ru") == ("nothing", ["run"])
    assert offered("run", "--seed", "1", "-v", "CO") == ("nothing", ["coder:small"])
    assert offered("run", "chatty", "") == offered("run", "--system", "") == offered("what", "") == ("nothing", [])
    assert offered("rm", "chatty", "co") == ("nothing", ["coder:small"])
    assert offered("stop", "") == ("nothing", ["chatty"])
    assert offered("run", "./") == ("files", [])
    assert offered("config", "--template", "") == ("files", [])
    assert offered("config", "--unset", "top-") == ("nothing", ["top-k", "top-p", "top-logprobs"])
    assert offered("run", "--quantize=q4") == ("nothing", ["--quantize=q4", "--quantize=q4-trunk"])
    assert offered("run", "--th") == ("nothing", ["--think"]) and offered("run", "--", "--th") == ("nothing", [])
    assert offered("launch", "c") == ("nothing", ["claude", "codex"])
    assert offered("launch", "codex", "co") == ("nothing", ["coder:small"])
    assert offered("rpc", "tok") == ("nothing", ["tokenize"])


SHELLS = {
    "bash": (["--norc"], "source {}/share/bash-completion/completions/moe"),
    "zsh": (["-f"], "fpath+={}/share/zsh/site-functions; autoload compinit; compinit -Du"),
    "fish": (["--no-config"], "set fish_complete_path {}/share/fish/vendor_completions.d"),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_in_a_shell(moe, prefix, shell):
    moe("tag", moe.model("weights"), "coder:small")
    moe("shutdown")
    (moe.folder / "own.jinja").write_text("{{ messages[0].content }}")
    moe.env |= {"PATH": f"{prefix}/bin:{moe.env['PATH']}", "TERM": "dumb"}
    flags, setup = SHELLS[shell]
    terminal = moe.terminal(*flags, program=shell, columns=200)
    terminal.sendline(setup.format(prefix))
    for typed, answer in [
        ("moe ru\t--quantize=no\tcoder:\t--template own\thi", cli_fixtures.HELLO),
        ("moe run coder:small --template=own\t--max-tokens 1 -v hi", "tokens/s"),
        ("moe confi\tcod\t--temper\t0.25", "temperature +0.25"),
        ("moe ta\t./wei\t other", "Tagged"),
    ]:
        terminal.sendline(typed)
        terminal.expect(answer)
