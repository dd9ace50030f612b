"""Run tasks on threads or on an executor, with a progress bar once the work proves long."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

Task = TypeVar("Task")
Result = TypeVar("Result")

SILENT_SECONDS = 2.0
_INTERRUPTED = -1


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

    def show(self, done: int, total: int | None) -> None:
        if self.after_task is not None:
            self.after_task()
        if self.bar is None:
            if time.monotonic() - self.started < SILENT_SECONDS or not _is_watched():
                return
            from tqdm import tqdm

            self.bar = tqdm(desc=self.label, total=total, initial=done, unit="block", leave=False)
        if done < self.bar.n or total != self.bar.total:
            self.bar.total = total
            self.bar.reset()
        self.bar.set_description_str(f"{self.label}, pass {self.passes}", refresh=False)
        self.bar.update(done - self.bar.n)


_progress: ContextVar[_Progress | None] = ContextVar("progress", default=None)
_outer_errors: ContextVar[dict[int, BaseException] | None] = ContextVar("errors", default=None)
# Threads start only when needed, and are kept because starting one costs as much as a block.
_pool = ThreadPoolExecutor(256, "tidygene")


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def working(label: str, after_task: Callable[[], None] | None = None) -> Iterator[None]:
    """Wrap a public call: time it for the progress bar, and let NaN arise without a warning.

    The engine marks a value that does not exist as NaN, which the tables turn into null.
    ``after_task`` is called between blocks of work, and may raise to stop it.
    """
    with ExitStack() as stack:
        stack.enter_context(np.errstate(all="ignore"))
        if _progress.get() is None:
            progress = _Progress(label, after_task)
            stack.callback(_progress.reset, _progress.set(progress))
            stack.callback(lambda: progress.bar is not None and progress.bar.close())
        yield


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
        return _in_turn(function, tasks)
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
    wait([future for future in futures if not future.cancel()])
    if errors:
        raise errors[min(errors)]
    return [results[index] for index in range(len(tasks))]


def _in_turn(function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Map on this thread."""
    results = []
    with reporting(len(tasks)) as report:
        for task in tasks:
            if _INTERRUPTED in (_outer_errors.get() or ()):
                raise KeyboardInterrupt
            results.append(function(task))
            report(len(results))
    return results


def on_executor(
    function: Callable[[Task], Result], tasks: Sequence[Task], executor: Executor | None
) -> list[Result]:
    """Map in order on the executor, or one task at a time here if there is none to take work."""
    futures: list[Future[Result]] = []
    try:
        # A fit outlives the ``with`` block of its executor, which then refuses the first task.
        try:
            if executor is not None:
                futures.extend(executor.submit(function, task) for task in tasks)
        except Exception:
            if futures:
                raise
        return _in_turn(lambda future: future.result(), futures) or _in_turn(function, tasks)
    finally:
        for future in futures:
            if not future.done():
                future.cancel()
