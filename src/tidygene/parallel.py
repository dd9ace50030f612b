"""Run tasks on threads, with a progress bar once the work proves long."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

Task = TypeVar("Task")
Result = TypeVar("Result")

SILENT_SECONDS = 2.0
_INTERRUPTED = -1
"""The task number under which Ctrl-C is noted, so that it is raised before any error."""


def thread_count() -> int:
    """As many threads as polars takes: ``POLARS_MAX_THREADS``, or one for each usable core."""
    limit = os.environ.get("POLARS_MAX_THREADS", "")
    if limit.isdigit():
        return max(int(limit), 1)
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class _Progress:
    """One bar for a whole call. It restarts for each pass over the genes."""

    def __init__(self, label: str, after_task: Callable[[], None] | None) -> None:
        self.label = label
        self.after_task = after_task
        self.started = time.monotonic()
        self.bar: Any = None
        self.passes = 0
        self.busy = False
        """Whether a loop is being shown, so that the loops inside it are not."""

    def show(self, done: int, total: int | None) -> None:
        if self.after_task is not None:
            self.after_task()
        if self.bar is None:
            if time.monotonic() - self.started < SILENT_SECONDS or not _is_watched():
                return
            from tqdm import tqdm

            self.bar = tqdm(desc=self.label, total=total, initial=done, unit="batch", leave=False)
        if done < self.bar.n or total != self.bar.total:
            self.bar.total = total
            self.bar.reset()
        self.bar.set_description_str(f"{self.label}, pass {self.passes}", refresh=False)
        self.bar.update(done - self.bar.n)


_progress: ContextVar[_Progress | None] = ContextVar("progress", default=None)
_outer_errors: ContextVar[dict[int, BaseException] | None] = ContextVar("errors", default=None)
"""Inside `on_threads`, the errors of its tasks so far, by their number."""
# Threads start only when needed, and are kept because starting one costs as much as a batch.
_pool = ThreadPoolExecutor(256, "tidygene")


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def working(label: str, after_task: Callable[[], None] | None = None) -> Iterator[None]:
    """Wrap a public call: time it for the progress bar, and let NaN arise without a warning.

    The engine marks a value that does not exist as NaN, which the tables turn into null.
    ``after_task`` is called between tasks, and may raise to stop it.
    """
    progress = _progress.get() or _Progress(label, after_task)
    token = _progress.set(progress)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _progress.reset(token)
        if _progress.get() is None and progress.bar is not None:
            progress.bar.close()


@contextmanager
def reporting(total: int | None) -> Iterator[Callable[[int], None]]:
    """Give a function that takes the number of tasks done. Only the outermost loop is shown."""
    progress = _progress.get()
    if progress is None or progress.busy or total == 1:
        yield lambda done: None
        return
    progress.busy, progress.passes = True, progress.passes + 1
    try:
        yield lambda done: progress.show(done, total)
    finally:
        progress.busy = False


def on_threads(
    function: Callable[[Task], Result], tasks: Sequence[Task], worthwhile: bool = True
) -> list[Result]:
    """Map in order. The caller works too, so Ctrl-C or an error stops after the current tasks.

    Threads are not ``worthwhile`` for tasks that spend most of their time holding the GIL. A map
    inside another stays on its thread, which keeps the total within the limit.
    """
    outer = _outer_errors.get()
    helpers = 0 if outer is not None else min(thread_count(), len(tasks)) - 1
    if helpers < 1 or not worthwhile:
        return in_turn(function, tasks)
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}
    pending = iter(range(len(tasks)))

    def work(report: Callable[[int], None] = lambda done: None) -> None:
        index, entered = 0, _outer_errors.set(errors)
        try:
            with np.errstate(all="ignore"):
                for index in pending:
                    results[index] = function(tasks[index])
                    report(len(results))
                    if errors:
                        return
        except BaseException as error:
            errors.setdefault(index if isinstance(error, Exception) else _INTERRUPTED, error)
        finally:
            _outer_errors.reset(entered)

    futures = [_pool.submit(work) for _ in range(helpers)]
    with reporting(len(tasks)) as report:
        work(report)
    started = [future for future in futures if not future.cancel()]
    wait(started)
    if errors:
        raise errors[min(errors)]
    return [results[index] for index in range(len(tasks))]


def in_turn(function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Map in order on this thread. Ctrl-C in a surrounding `on_threads` stops it."""
    results = []
    with reporting(len(tasks)) as report:
        for task in tasks:
            if _INTERRUPTED in (_outer_errors.get() or ()):
                raise KeyboardInterrupt
            results.append(function(task))
            report(len(results))
    return results
