"""Time tidygene beside its peers, and print one Markdown table."""

import argparse
import statistics
import sys
import time

from benchmarks.report import print_header, print_machine, print_row
from benchmarks.speed.case import find_cases
from benchmarks.speed.measures import in_new_process
from benchmarks.speed.run import FAILED, run_case

COLUMNS = "Case", "Work", "Shapes", "Ours", "Peer", "Peer's", "Median", "Worst", "Target", "Verdict"


def show_shape(shape):
    sizes = {name: f"{size:,}" for name, size in shape.items()}
    matrix = []
    if "genes" in sizes and "samples" in sizes:
        matrix = [f"{sizes.pop('genes')} × {sizes.pop('samples')}"]
    return ", ".join(matrix + [f"{size} {name.replace('_', ' ')}" for name, size in sizes.items()])


def show_figures(figures, unit):
    def show(figure):
        amount = figure * {"ms": 1e3, "MB": 1e-6}[unit]
        return f"{amount:,.{1 if amount < 100 else 0}f}"

    reasons = [figure for figure in figures if isinstance(figure, str)]
    if reasons or not figures:
        return "; ".join(dict.fromkeys(reasons))
    return f"{'; '.join(map(show, figures))} {unit}"


def show_ratio(ratio):
    return f"{ratio:,.0f}×" if ratio >= 100 else f"{ratio:.3g}×"


def fastest(peers):
    """The least figure of the peers that ran, or else why the first did not."""
    figures = [figure for figure in peers.values() if not isinstance(figure, str)]
    return min(figures) if figures else next(iter(peers.values()))


def verdict(draws, ratios, target):
    figures = [figure for draw in draws for figure in (draw.ours, *draw.peers.values())]
    if FAILED in figures:
        return FAILED
    if target is None:
        return ""
    if ratios and min(ratios) < target:
        return "**MISS**"
    # A peer that did not run might have been the fastest.
    complete = ratios and not any(isinstance(figure, str) for figure in figures)
    return "met" if complete else "skipped"


def row(name, work, draws, target, unit):
    pairs = [(draw.ours, fastest(draw.peers)) for draw in draws if draw.peers]
    ratios = [peer / ours for ours, peer in pairs if str not in (type(ours), type(peer))]
    return [
        name,
        work,
        "; ".join(filter(None, (show_shape(draw.shape) for draw in draws))),
        show_figures([draw.ours for draw in draws], unit),
        "; ".join(draws[0].peers),
        show_figures([peer for _, peer in pairs], unit),
        show_ratio(statistics.median(ratios)) if ratios else "",
        show_ratio(min(ratios)) if ratios else "",
        "" if target is None else show_ratio(target),
        verdict(draws, ratios, target),
    ]


def main():
    parser = argparse.ArgumentParser(prog="just bench", description=__doc__)
    parser.add_argument("names", nargs="*", help="run the cases whose names contain any of these")
    parser.add_argument("--list", action="store_true", help="name the cases, and run none")
    parser.add_argument("--ours", action="store_true", help="leave out the peers")
    parser.add_argument("--seed", type=int, default=0, help="draw other shapes and data")
    options = parser.parse_args()
    cases = find_cases()
    for part in options.names:
        if not any(part in name for name in cases):
            parser.error(f'no case has "{part}" in its name; --list names them')
    chosen = [name for name in cases if any(part in name for part in options.names or [""])]
    if options.list:
        print("\n".join(f"{name:30} {cases[name].work}" for name in chosen))
        return 0

    print_header(*COLUMNS)
    started, failed = time.monotonic(), False
    for name in chosen:
        case = cases[name]
        times, memory = in_new_process(run_case, name, options.seed, not options.ours)
        rows = [row(name, case.work, times, case.target, "ms")]
        if memory:
            work = f"The same: peak {'' if case.memory.whole_process else 'extra '}memory"
            rows.append(row(name, work, memory, 1, "MB"))
        for cells in rows:
            print_row(*cells)
            failed |= cells[-1] == FAILED
    print(f"\nSeed {options.seed}. The run took {time.monotonic() - started:.0f} s.")
    print_machine()
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
