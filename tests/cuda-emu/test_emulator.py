"""The emulator passes each sound program under trials/, and catches the fault that is planted in it."""

import os
import re
import shutil
import signal
import subprocess

import pytest
from trials import HERE, ROOT, TRIALS

pytestmark = pytest.mark.emulator

HEADER = (HERE / "include" / "cuda_runtime_api.h").read_text()
ERRORS = {number: name for name, number in re.findall(r"cudaError(\w+) = (\d+)", HEADER)}
CLEAN = {name: value for name, value in os.environ.items() if not name.startswith("CUDA_EMU_")}


def run(*arguments, **knobs):
    env = CLEAN | {f"CUDA_EMU_{name.upper()}": str(value) for name, value in knobs.items()}
    return subprocess.run([TRIALS, *arguments], env=env, capture_output=True, text=True, timeout=60)


def verdict(done):
    assert done.returncode == 0, done.stderr
    last = done.stdout.splitlines()[-1]
    return ERRORS.get(last, last)


# What comes of each planted fault, and a pattern for what the emulator says of it.
FAULTS = {
    "missing_barrier": ("wrong", ""),
    "overrun": ("IllegalAddress", "kernel write_next"),
    "misaligned_load": ("MisalignedAddress", r"kernel load_vector.*thread 0: misaligned.*kernels.cu:\d+"),
    "missing_sync": ("wrong", ""),
    "wrong_fragment_index": ("wrong", ""),
    "overrun_by_reading": ("IllegalAddress", "kernel read_next.*thread 63"),
    "shared_overrun": ("IllegalAddress", "kernel write_shared"),
    "host_pointer": ("IllegalAddress", "kernel write_next"),
    "freed_memory": ("IllegalAddress", "kernel write_next"),
    "misaligned_store": ("MisalignedAddress", "kernel store_vector.*misaligned"),
    "misaligned_matrix": ("MisalignedAddress", "ldmatrix at misaligned offset 8"),
    "misaligned_copy": ("MisalignedAddress", "cp.async from misaligned"),
    "divergent_barrier": ("LaunchFailure", "kernel part_ways.*divergent barrier"),
    "divergent_shuffle": ("LaunchFailure", "divergent warp"),
    "lane_leaves_before_shuffle": ("LaunchFailure", "divergent warp.*ffffffdf"),
    "overlap_without_wait": ("LaunchFailure", "thread 0.*without awaiting"),
    "fresh_memory": ("wrong", ""),
    "fresh_shared_memory": ("wrong", ""),
    "copy_not_awaited": ("wrong", ""),
    "copy_not_committed": ("wrong", ""),
    "copy_over_live_data": ("wrong", ""),
    "missing_event_wait": ("wrong", ""),
    "staging_reused_early": ("wrong", ""),
    "staging_freed_early": ("IllegalAddress", "freed before a copy"),
    "copy_overrun": ("InvalidValue", "not within an allocation"),
    "too_many_threads": ("InvalidConfiguration", "a block of 1025"),
    "empty_grid": ("InvalidConfiguration", "a grid of 0"),
    "tall_grid": ("InvalidConfiguration", "a grid of 1 x 65536"),
    "shared_not_asked_for": ("InvalidValue", "49153 bytes of shared"),
    "too_much_shared": ("InvalidValue", "cannot be 101377"),
    "attribute_from_before_reset": ("InvalidValue", "65536 bytes of shared"),
    "stream_from_before_reset": ("InvalidResourceHandle", "no stream"),
    "allocation_in_capture": ("StreamCaptureUnsupported", "cudaMalloc is illegal"),
    "sync_in_capture": ("StreamCaptureUnsupported", "cudaStreamSynchronize is illegal"),
    "outside_wait_in_capture": ("StreamCaptureIsolation", "outside the graph"),
    "pageable_copy_in_capture": ("StreamCaptureUnsupported", "pageable"),
    "sticky_fault": ("IllegalAddress", "kernel increment"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_planted_fault(name):
    for order in ("forward", "reverse"):
        sound = run(name, order=order)
        assert (verdict(sound), sound.stderr) == ("ok", "")
    outcome, complaint = FAULTS[name]
    planted = run(name, "planted")
    assert verdict(planted) == outcome, planted.stderr
    assert re.search(complaint, planted.stderr), planted.stderr


def test_host_read_of_device_memory():
    assert verdict(run("host_read")) == "ok"
    planted = run("host_read", "planted")
    assert planted.returncode == -signal.SIGSEGV or "Sanitizer: SEGV" in planted.stderr
    assert "the host touched device memory" in planted.stderr


def test_a_small_overrun_by_reading_takes_address_sanitizer():
    name = "overrun_by_reading_within_alignment"
    sanitized = b"__asan_poison_memory_region" in TRIALS.read_bytes()
    assert verdict(run(name)) == "ok"
    assert verdict(run(name, "planted")) == ("IllegalAddress" if sanitized else "ok")


def test_both_orders():
    assert verdict(run("order")) == verdict(run("order", "planted", order="reverse")) == "ok"
    name = "missing_barrier_after_first_thread"
    assert verdict(run(name, order="reverse")) == verdict(run(name, "planted")) == "ok"
    assert verdict(run(name, "planted", order="reverse")) == "wrong"


def test_many_threads():
    assert verdict(run("many_threads")) == "ok"


@pytest.mark.parametrize("order", ["forward", "reverse"])
def test_every_wrapper_agrees_with_its_arithmetic(order):
    done = run("wrappers", order=order)
    assert verdict(done) == "ok", done.stdout
    wrappers = re.findall(r"DEVICE \w+ (\w+)\(", (ROOT / "kernels/cuda/runtime/ptx.cuh").read_text())
    without_result = {"allow_next_launch", "await_earlier_launches", "prefetch_l2", "prefetch_line"}
    assert set(wrappers) - set(re.findall(r"\w+", done.stdout)) == {"shared_address", *without_result}


def test_the_machine_can_be_set(tmp_path):
    assert "emulated GPU, sm_86, 4 processors, 8589934592 bytes" in run("describe").stdout
    assert "7 processors, 1610612736 bytes" in run("describe", "--vram-budget", "1.5GiB", processors=7).stdout
    assert " 20000000 bytes" in run("describe", "--vram-budget=20MB").stdout
    assert " 1000 bytes" in run("describe", "--vram-budget=20MB", memory=1000).stdout
    (tmp_path / "taken").write_text("300\n")
    assert run("memory_cap", memory=1000, taken_file=tmp_path / "taken").stdout == "700 of 1000\nok\n"


def test_the_machine_can_be_broken(tmp_path):
    for version in (0, 12080):
        done = run("describe", driver=version)
        assert verdict(done) == "InsufficientDriver" and f"driver {version}\n" in done.stdout
    assert verdict(run("describe", no_device=1)) == "NoDevice"
    assert verdict(run("describe", no_context=1)) == "MemoryAllocation"
    assert "FAIL mma_bf16" in run("wrappers", wrong_arithmetic=1).stdout

    trigger = tmp_path / "fault"
    trigger.touch()
    assert verdict(run("sticky_fault", fault_file=trigger)) == "LaunchFailure"
    assert verdict(run("sticky_fault", fault_file=trigger)) == "ok"


def test_the_log(tmp_path):
    for name in ("stream_from_before_reset", "sync_in_capture"):
        run(name, log_file=tmp_path / "log")
    assert (tmp_path / "log").read_text().split() == ["context", "reset", "context", "context", "graph"]


@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no CUDA toolkit to compare with")
def test_the_header_agrees_with_the_toolkit(tmp_path):
    """C lets a function or a type be declared again only as it was."""
    constants = re.findall(r"(cuda\w+)(?: =)? (0x\w+|\d+)", HEADER)
    declarations = re.findall(r"^(?:cudaError_t |const char \*|typedef struct CU)[^;]+;", HEADER, re.M)
    fields = re.findall(r"(\w+) (\w+)(\[\d+\])?;", HEADER.split("struct cudaDeviceProp {")[1].split("}")[0])
    assert len(constants) > 30 and len(declarations) > 30 and len(fields) == 6
    truths = [f"{name} == {value}" for name, value in constants] + [
        f"__builtin_types_compatible_p(__typeof__(((struct cudaDeviceProp *)0)->{name}), {kind}{length})"
        for kind, name, length in fields
    ]
    truths += [f"sizeof {name}" for name in re.findall(r"(cuda\w+)\(", HEADER)]
    lines = ["#include <cuda_runtime_api.h>", *(f'_Static_assert({truth}, "");' for truth in truths), *declarations]
    (tmp_path / "agree.c").write_text("\n".join(lines) + "\n")
    done = subprocess.run(["nvcc", "-c", "agree.c"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
