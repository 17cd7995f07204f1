# Other people's clients against the real Granite. They come from PyPI, each into a venv of its own.
CLIENT_openai := openai==3.76.1 anthropic==2.25.0 ollama==0.6.5 pytest msgpack
CLIENT_llm := llm==0.36
CLIENT_aider := aider-chat==0.86.2
CLIENT_claude := claude-agent-sdk==0.2.205
CLIENT_codex := openai-codex-cli-bin==0.173.0
CLIENTS_VENVS ?= $(BUILD)/clients
PACKAGES += $(if $(filter client-check,$(MAKECMDGOALS)),python3-venv)

CLIENTS_PYTEST = env MOE_BUILD=$(abspath $(BUILD)) CLIENTS_VENVS=$(abspath $(CLIENTS_VENVS)) PYTHONPATH=tests/e2e \
	$(CLIENTS_VENVS)/openai/bin/python -m pytest -q -p no:cacheprovider $(PYTEST_FLAGS)

# The first run pulls Granite. The agents then run where there is no network.
.PHONY: client-check
client-check: all $(patsubst %,$(CLIENTS_VENVS)/%/installed,openai llm aider claude codex) ## try other people's clients and agents on Granite (needs a network)
	$(CLIENTS_PYTEST) $(filter-out %/check_agents.py,$(wildcard tests/clients/check_*.py))
	unshare -rn $(CLIENTS_PYTEST) tests/clients/check_agents.py

$(CLIENTS_VENVS)/%/installed: tests/clients/clients.mk
	$(PYTHON) -m venv $(@D) && $(@D)/bin/pip install --quiet $(CLIENT_$*) && touch $@
