# Every recipe uses the Python first on PATH, so activate the environment beforehand.

# List the recipes
default:
    @just --list

# Run the tests; arguments go to pytest
[positional-arguments]
test *arguments:
    python -m pytest "$@"

# Check style, types and the layers of imports
lint:
    ruff check .
    ruff format --check .
    mypy
    lint-imports

# Build the manual into site/
docs:
    mkdocs build --strict

# Remake docs/images from the code blocks of the given pages, or of all
[positional-arguments]
pictures *pages:
    python tests/pages.py "$@"

# Time tidygene beside its peers; `just bench --list` names the cases (see benchmarks/requirements.txt)
[positional-arguments]
bench *cases:
    @python -m benchmarks.speed "$@"

# Measure error rates and power on real noise; `just calibrate --list` names the tables
[positional-arguments]
calibrate *tables:
    @python -m benchmarks.calibrate "$@"
