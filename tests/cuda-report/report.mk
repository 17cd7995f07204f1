# The counts of the CUDA backend, which need no GPU; see README.md here.

REPORT := $(BUILD)/cuda-report
REPORT_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/cuda-report/*.c) tests/gpu/targets.c)
REPORT_SASS := $(filter %/gemv.cu.o,$(CUDA_OBJECTS))

.PHONY: cuda-report
cuda-report: $(REPORT)/count $(REPORT)/installed $(REPORT_SASS) ## count launches, waits, bytes and instructions, with no GPU
	@PYTHONPATH=$(REPORT)/packages:tests/bench $(PYTHON) tests/cuda-report/report.py $(REPORT) $(REPORT_SASS) $(REPORT_FLAGS)

$(REPORT)/count: $(REPORT_OBJECTS) $(EMU_OBJECTS) $(BUILD)/libdaemon.a
	@mkdir -p $(@D)
	@echo "LD $@"
	@$(LINK) -Wl,--wrap=queue_launch,--wrap=source_pack,--wrap=source_prefetch $(call libs,$(DAEMON_LIBS)) $(EMU_LIBS)

$(REPORT)/installed: tests/cuda-report/requirements.txt | $(BUILD)/venv/installed
	@rm -rf $(REPORT)/packages
	$(BUILD)/venv/bin/pip install --quiet --no-deps --no-compile --target $(REPORT)/packages -r $< && touch $@

lint-python: lint-cuda-report
.PHONY: lint-cuda-report
lint-cuda-report: $(BUILD)/venv/installed
	@MYPYPATH=tests/bench $(BUILD)/venv/bin/mypy --cache-dir $(REPORT)/mypy tests/cuda-report
