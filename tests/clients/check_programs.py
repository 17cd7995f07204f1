"""Programs that speak the API, set up as docs/http.md says. Each has a folder of its own under CLIENTS_VENVS."""

import subprocess
from pathlib import Path

import pytest
from conftest import KEY, MODEL, VENVS
from harness import environment


@pytest.fixture
def run(tmp_path):
    def run_program(name, *words, **variables):
        done = subprocess.run(
            [VENVS / name / "bin" / name, *words],
            env=environment(tmp_path, **variables),
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        print(done.stdout)
        return done.stdout

    return run_program


def test_llm_holds_a_conversation(run, tmp_path, url):
    models = Path(run("llm", "logs", "path").strip()).with_name("extra-openai-models.yaml")
    models.write_text(f"- model_id: granite\n  model_name: {MODEL}\n  api_base: {url}\n  api_key_name: moed\n")
    run("llm", "keys", "set", "moed", "--value", KEY)
    options = ["-o", "temperature", "0", "-o", "max_tokens", "60"]
    assert run("llm", "-m", "granite", *options, "My cat is called Mirabel. Say hello to her.").strip()
    assert "Mirabel" in run("llm", "--continue", "--no-stream", *options, "What is my cat called?")


def test_aider_holds_a_conversation(run, tmp_path, url):
    (tmp_path / "greet.py").write_text('def greet():\n    print("Hello")\n')
    metadata = f'{{"openai/{MODEL}": {{"max_input_tokens": 131072, "litellm_provider": "openai", "mode": "chat"}}}}'
    (tmp_path / ".aider.model.metadata.json").write_text(metadata)  # or it would look the model up on the web
    flags = ["--model", f"openai/{MODEL}", "--openai-api-base", url, "--openai-api-key", KEY, "--restore-chat-history"]
    flags += [
        "--no-analytics",
        "--no-check-update",
        "--no-show-release-notes",
        "--no-git",
        "--no-pretty",
        "--yes-always",
    ]
    flags += ["--no-detect-urls", "--no-suggest-shell-commands", "--no-auto-lint", "greet.py"]

    def say(message):
        return run("aider", *flags, "--message", message, LITELLM_LOCAL_MODEL_COST_MAP="True")

    say('In greet.py, change "Hello" to "Goodbye".')
    assert "Goodbye" in (tmp_path / "greet.py").read_text()
    assert "Goodbye" in say("/ask What does greet() print now? Answer in one sentence.")
