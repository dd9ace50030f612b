"""Measure error rates and power on random splits of real studies."""

import argparse
import importlib
import pkgutil
import warnings

import tidygene as tg
from benchmarks.calibrate import tables
from benchmarks.report import print_header, print_machine, print_row
from benchmarks.studies import Unavailable

NAMES = [module.name for module in pkgutil.iter_modules(tables.__path__)]


def print_table(name, splits):
    table = importlib.import_module(f"{tables.__name__}.{name}")
    title, _, description = table.__doc__.partition("\n\n")
    splits = splits or table.SPLITS
    print(f"\n### {title.strip().rstrip('.')}\n")
    print(*description.split(), f"{splits} splits.\n")
    try:
        for number, row in enumerate(table.rows(splits)):
            if number == 0:
                print_header(*row)
            print_row(*map(str, row.values()))
    except Unavailable as reason:
        print(f"Skipped: {reason}.")


def main():
    parser = argparse.ArgumentParser(prog="just calibrate", description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(NAMES)}; all by default")
    parser.add_argument("--list", action="store_true", help="name the tables")
    parser.add_argument("--splits", type=int, help="use this many, in place of each table's own")
    arguments = parser.parse_args()
    if unknown := set(arguments.tables) - set(NAMES):
        parser.error(f"no table {', '.join(sorted(unknown))}; choose from {', '.join(NAMES)}")
    if arguments.list:
        print(*NAMES, sep="\n")
        return
    # The tables include the tests that we warn against, to show why.
    warnings.simplefilter("ignore", tg.TidygeneWarning)
    for name in arguments.tables or NAMES:
        print_table(name, arguments.splits)
    print_machine()


if __name__ == "__main__":
    main()
