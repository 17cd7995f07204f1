"""One daemon with the real Granite, which is pulled into CLIENTS_HOME once."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import BUILD, Daemon
from web import Web

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
KEY = "sesame"
HOME = os.environ.get("CLIENTS_HOME", BUILD / "clients/home")
VENVS = Path(os.environ.get("CLIENTS_VENVS", BUILD / "clients"))


@pytest.fixture(scope="session")
def web():
    with tempfile.TemporaryDirectory(prefix="moe-") as folder:
        flags = ["--home", HOME, "--http", "0", "--api-key", KEY]
        daemon = Daemon(Path(folder), *flags, "--default-infill-model", MODEL)
        try:
            made = Web(daemon)
            if not any(f"hf.co/{MODEL}" in row["names"] for row in made.rpc.call("list")):
                subprocess.run([BUILD / "moe", "pull", MODEL], env=os.environ | {"MOE_SOCKET": daemon.path}, check=True)
            yield made
        finally:
            daemon.stop()


@pytest.fixture
def url(web):
    return f"http://127.0.0.1:{web.port}/v1"
