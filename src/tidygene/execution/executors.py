"""Run tasks on a user's executor, such as a pool of processes or a Dask cluster."""

import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor

from tidygene.errors import ArgumentError
from tidygene.parallel import Result, Task, in_turn


def on_executor(
    function: Callable[[Task], Result], tasks: Sequence[Task], executor: Executor
) -> list[Result]:
    """Map in order on the executor, or on this thread if the executor has been shut down."""
    try:
        futures = [executor.submit(function, tasks[0])]
    except Exception:  # A fit can outlive the ``with`` block of its executor.
        return in_turn(function, tasks)
    try:
        futures.extend(executor.submit(function, task) for task in tasks[1:])
        return in_turn(lambda future: future.result(), futures)
    finally:
        for future in futures:
            if not future.done():
                future.cancel()


def check_executor(executor: Executor, functions: object, reads: bool) -> None:
    """Refuse workers that could not take a formula's ``functions`` or, if it ``reads``, a query."""
    if not isinstance(executor, Executor):
        raise ArgumentError(
            f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}. "
            "From a Dask client, pass client.get_executor()."
        )
    if not isinstance(executor, ProcessPoolExecutor):
        return
    context = getattr(executor, "_mp_context", None)  # there is no public way to ask
    if reads and context is not None and context.get_start_method() == "fork":
        raise ArgumentError(
            "polars hangs in a forked process, so these workers could not read the query. Start "
            'them with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")).'
        )
    try:
        pickle.dumps(functions)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise ArgumentError(
            f"functions= cannot be sent to other processes ({error}). Define each at the top of "
            "a module, with def."
        ) from error
