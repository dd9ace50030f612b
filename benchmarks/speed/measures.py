"""Ways to measure a call, in seconds or bytes."""

import gc
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.studies import Unavailable

STATUS = Path("/proc/self/status")


def once(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def best(call):
    """The best of up to 9 runs in 0.2 s. Only a run of over a second is never repeated."""
    gc.collect()
    times = [once(call)]
    while len(times) < 9 and sum(times) < (1 if len(times) == 1 else 0.2):
        times.append(once(call))
    return min(times)


def best_of_three(call):
    """For work that fills gigabytes, whose first run mostly waits for the system's memory."""
    return min(best(call) for _ in range(3))


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def start_memory_peak():
    """Forget this process's peak memory so far, and give the bytes that it holds now."""
    if not STATUS.exists():
        raise Unavailable("memory is measured only on Linux")
    gc.collect()
    # polars' allocator hands freed pages back slowly, and reusing them would hide what work needs.
    time.sleep(2)
    Path("/proc/self/clear_refs").write_text("5")
    return _resident("VmRSS")


def memory_peak():
    return _resident("VmHWM")


def _resident(field):
    fields = dict(line.split(":", 1) for line in STATUS.read_text().splitlines())
    return 1024 * int(fields[field].split()[0])
