# Other people's clients against the real Granite. They come from PyPI, each into a venv of its own.
CLIENT_openai := openai==3.76.1 pytest msgpack
CLIENT_llm := llm==0.36
CLIENT_aider := aider-chat==0.86.2
CLIENTS_VENVS ?= $(BUILD)/clients
PACKAGES += $(if $(filter client-check,$(MAKECMDGOALS)),python3-venv)

.PHONY: client-check
client-check: all $(patsubst %,$(CLIENTS_VENVS)/%/installed,openai llm aider) ## try openai, llm and aider on Granite (needs a network)
	MOE_BUILD=$(abspath $(BUILD)) CLIENTS_VENVS=$(abspath $(CLIENTS_VENVS)) PYTHONPATH=tests/e2e \
		$(CLIENTS_VENVS)/openai/bin/python -m pytest -q -p no:cacheprovider tests/clients/check_*.py $(PYTEST_FLAGS)

$(CLIENTS_VENVS)/%/installed: tests/clients/clients.mk
	$(PYTHON) -m venv $(@D) && $(@D)/bin/pip install --quiet $(CLIENT_$*) && touch $@
