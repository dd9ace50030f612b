"""What a case of `just bench` is, and how its shapes are drawn."""

import importlib
import pkgutil
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from benchmarks.speed import cases
from benchmarks.speed.measures import best

# Where two times should be equal, a quarter more is allowed for noise and caches.
SAME = 0.8


@dataclass(frozen=True)
class Memory:
    """A limit on the memory that a case's first call adds, or on all that its process holds."""

    label: str
    limit: Callable  # from the study to bytes
    whole_process: bool = False


@dataclass(frozen=True)
class Case:
    """Met when, on every shape, the fastest peer's time over ours reaches ``target``.

    Attributes:
        name: What the command line calls it, after its topic: ``linear-missing``.
        work: What is timed, in words for the table.
        study: Makes the data from a ``seed`` and one shape, all given as keywords.
        shape: Each size, as a number, a ``(low, high)`` range to draw from, or a list with one of
            those for each draw.
        ours: Does our work on a study.
        peers: By label, functions from a study to seconds; see `benchmarks.speed.peers`.
        target: The least ratio. For "at most 3 times as long" it is 1 / 3.
        draws: The number of shapes.
        most_rows: Genes are taken away from a shape until genes × samples is within this.
        clock: Gives the seconds that a call takes.
        memory: Adds a row for the memory that the first shape needs.
    """

    name: str
    work: str
    study: Callable
    shape: dict
    ours: Callable
    peers: dict[str, Callable] = field(default_factory=dict)
    target: float | None = None
    draws: int = 3
    most_rows: int | None = None
    clock: Callable = best
    memory: Memory | None = None

    def shapes(self, seed):
        """The same seed gives a case the same shapes, whichever other cases there are."""
        rng = np.random.default_rng([seed, zlib.crc32(self.name.encode())])
        sizes = {name: _draw(size, self.draws, rng) for name, size in self.shape.items()}
        shapes = [{name: sizes[name][draw] for name in sizes} for draw in range(self.draws)]
        if self.most_rows:
            for shape in shapes:
                shape["genes"] = min(shape["genes"], self.most_rows // shape["samples"])
        return shapes


def _draw(size, draws, rng):
    """A range is cut into equal parts on a log scale, and each part gives one value.

    So every seed tries both ends of every range, in a new combination.
    """
    if isinstance(size, list):
        return [_draw(one, 1, rng)[0] for one in size]
    if not isinstance(size, tuple):
        return [size] * draws
    low, high = size
    positions = (rng.permutation(draws) + rng.random(draws)) / draws
    return [round(low * (high / low) ** position) for position in positions]


def find_cases():
    """Every case, by its topic and name."""
    found = {}
    for topic in pkgutil.iter_modules(cases.__path__):
        for case in importlib.import_module(f"{cases.__name__}.{topic.name}").CASES:
            name = f"{topic.name}-{case.name}"
            if name in found:
                raise ValueError(f"Two cases are called {name}.")
            found[name] = case
    return found
