"""moed.conf, as users save it."""

import subprocess

import pytest
from harness import BUILD, environment, moed, write_conf

CLEAN = "# für später\nthreads = 3\n\nram-budget = 5M\n"


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        "\ufeffthreads=3\r\nram-budget=5M",
        "[moed]\n  threads = 9\n\tthreads = 3 ; or so\n  ram-budget : 5M  \n  ",
        CLEAN.encode("latin-1"),
        "threads = 3 # or so\nram-budget = 5M\t#little ; really",
        CLEAN.replace("\n", "\r"),
    ],
)
def test_any_way_of_saving_it_gives_the_same_settings(start, folder, data):
    write_conf(folder, data)
    [cpu] = start().connect().call("info")["devices"]
    assert (cpu["threads"], cpu["budget_bytes"]) == (3, 5 << 20)


def test_status_gives_the_address_of_http(moe):
    write_conf(moe.folder, "http = 0")
    moe("ps")
    assert ["http", moe.ask_daemon("info")["http"]] in map(str.split, moe("status")[0].splitlines())


def test_a_flag_outranks_it(start, folder):
    write_conf(folder, CLEAN)
    [cpu] = start("--threads", "2").connect().call("info")["devices"]
    assert (cpu["threads"], cpu["budget_bytes"]) == (2, 5 << 20)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CLEAN + "treads = 2\nthreads = 0\n", 'line 5: there is no setting "treads"; there are socket, home,'),
        ("\n\r\nthreads = 2# cores\n", 'line 3: threads: "2# cores" is not a number'),
        ("http-origins = app://mine# never *", "line 1: http-origins: a comment needs a value and a space"),
        ('default-model = "granite"', "line 1: leave out the quotes"),
        ("ram-budget =\u00a020G", "line 1: it has a no-break space"),
        ("threads\u00a0= 2", "line 1: it has a no-break space"),
        ('api-key = "abc"', "line 1: leave out the quotes"),
        *(
            (f"home = /x/m{end}", "line 1: this path seems to end in a comment")
            for end in ("# big", " #big", " // big", ";")
        ),
        ("device = cpu\n--threads 2\nbad = 1\n", "line 2: this is not `name = value`"),
        ("device = gpu", 'line 1: device: "gpu" is not auto, cuda or cpu'),
        ("home = data", "line 1: home must be a path that starts with / or ~/"),
        ("help = 1", "line 1: there is no setting"),
        ("idle-exit = soon", "line 1: idle-exit"),
        ("\nhome = /" + "x" * 5000, "line 2: the line is too long"),
        (CLEAN.encode("utf-16"), "line 1: this is not UTF-8"),
    ],
)
def test_a_wrong_line_is_named_with_its_number(folder, data, message):
    path, run = write_conf(folder, data), moed(folder)
    assert run.returncode == 2 and f"{path}, {message}" in run.stderr
    assert moed(folder, "--help").returncode == 0


def test_the_client_says_why_the_daemon_did_not_start(folder, moe):
    write_conf(folder, "threads = many")
    assert "moed.conf, line 1" in moe.error(1, "ps")


def test_the_client_finds_the_home_and_socket_that_it_names(folder):
    write_conf(folder, "home = ~/modèles # big disk\nsocket = ~/s\n")
    variables = {name: value for name, value in environment(folder).items() if not name.startswith("MOE_")}
    try:
        subprocess.run([BUILD / "moe", "ps"], env=variables, check=True, capture_output=True)
        assert (folder / "s").is_socket() and (folder / "modèles/moed.log").exists()
    finally:
        subprocess.run([BUILD / "moe", "shutdown"], env=variables, check=True, capture_output=True)


@pytest.mark.parametrize("name", ["models # big disk", "disk #2"])
def test_a_home_that_exists_is_taken_as_it_is_written(start, folder, name):
    (folder / name).mkdir()
    write_conf(folder, f"home = ~/{name}")
    assert start(MOE_HOME="").connect().call("info")["home"] == str(folder / name)


def test_a_comment_allows_no_origin(serve, folder):
    write_conf(folder, "http-origins = app://mine # never *")
    web = serve()
    assert web.json("/health", headers={"Origin": "app://mine"})
    assert web.refused(403, "/health", headers={"Origin": "app://other"})


def test_check_and_doctor_name_a_wrong_line_and_start_nothing(folder, moe):
    path = write_conf(folder, CLEAN)
    assert moed(folder, "--check").returncode == 0
    path.write_text("threads = many")
    assert moed(folder, "--check").returncode == 2
    assert "moed.conf, line 1" in moe("doctor", status=1)[0] and not moe.home.exists()
