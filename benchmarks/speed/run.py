"""Measure one case. Each runs in a process of its own, which no other case's memory has touched."""

import traceback
import warnings
from dataclasses import dataclass, field
from functools import partial

import tidygene as tg
from benchmarks.speed.case import find_cases
from benchmarks.speed.measures import memory_peak, start_memory_peak
from benchmarks.studies import Unavailable

FAILED = "FAILED"


@dataclass
class Figures:
    """Seconds or bytes on one shape. In place of a missing figure is the reason for it."""

    shape: dict
    ours: float | str
    peers: dict[str, float | str] = field(default_factory=dict)


def run_case(name, seed, with_peers):
    """The times on each shape, and the memory on the first if the case limits it."""
    warnings.simplefilter("ignore", tg.TidygeneWarning)
    case = find_cases()[name]
    times, memory = [], []
    for shape in case.shapes(seed):
        study = _attempt(partial(case.study, seed=seed, **shape))
        if isinstance(study, str):
            times.append(Figures(shape, study))
            continue
        watch_memory = case.memory is not None and not times
        before = _attempt(start_memory_peak) if watch_memory else None
        ours = _attempt(partial(case.clock, partial(case.ours, study)))
        if watch_memory:
            memory.append(_memory_figures(case.memory, study, shape, before, ours))
        peers = case.peers if with_peers else {}
        theirs = {label: _attempt(partial(peer, study)) for label, peer in peers.items()}
        times.append(Figures(shape, ours, theirs))
        del study  # so that two large frames are never held at once
    return times, memory


def _memory_figures(memory, study, shape, before, seconds):
    for figure in (before, seconds):
        if isinstance(figure, str):
            return Figures(shape, figure)
    used = memory_peak() - (0 if memory.whole_process else before)
    return Figures(shape, used, {f"budget: {memory.label}": memory.limit(study)})


def _attempt(call):
    try:
        return call()
    except Unavailable as reason:
        return f"skipped: {reason}"
    except ModuleNotFoundError as error:
        return f"skipped: no {error.name}"
    except Exception:
        traceback.print_exc()  # and go on, since the other figures are still worth having
        return FAILED
