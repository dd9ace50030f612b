"""The manual and the docstrings run, and print what they show."""

import doctest
import importlib
import re
from pathlib import Path

import pytest
from pages import DOCS, PAGES, blocks, pictures, run

import tidygene as tg
from tidygene.results.glossary import COLUMNS, REASONS

EXTRAS = {
    "altair": r"\baltair\b|\btg\.plot\b",
    "vl_convert": r"\.save\(",
    "anndata": r"\banndata\b",
    "fastexcel": r"\bread_excel\b",
    "xlsxwriter": r"\bwrite_excel\b",
    "distributed": r"\b(import|from) (dask\.)?distributed\b",
}
PACKAGE = Path(tg.__file__).parent
WITH_EXAMPLES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


def skip_without_extras(code):
    for module, use in EXTRAS.items():
        if re.search(use, code):
            pytest.importorskip(module, reason=f"the examples need {module}")


def lines(text):
    return [line.rstrip() for line in text.strip("\n").splitlines()]


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_page_prints_what_it_shows(page, tmp_path):
    skip_without_extras("".join(block.code for block in blocks(page)))
    for block, printed in run(page, tmp_path):
        if block.shown is not None:
            assert lines(printed) == lines(block.shown), f"{page.name}:{block.line}\n{printed}"


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_docstring_examples(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if module.startswith("tidygene.plot"):
        skip_without_extras("altair")
    examples = doctest.DocTestFinder().find(importlib.import_module(module))
    skip_without_extras("".join(e.source for test in examples for e in test.examples))
    runner = doctest.DocTestRunner(verbose=False)
    results = [runner.run(test) for test in examples]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


def test_every_picture_is_made_by_a_page():
    made = [name for page in PAGES for name in pictures(page)]
    assert set(made) == {path.name for path in (DOCS / "images").glob("*.png")}


def test_four_studies_are_short():
    _, *studies = blocks(DOCS / "four-studies.md")
    code = [[x for x in lines(s.code) if x and not x.startswith("import ")] for s in studies]
    assert len(code) == 4
    *others, whole_analysis = sorted(map(len, code))
    assert max(others) <= 6
    assert whole_analysis <= 20


def test_glossary_matches_the_code():
    page = (DOCS / "reference.md").read_text(encoding="utf-8")
    columns, statuses = (
        dict(re.findall(r"^\| `(.+?)` \| (.+) \|$", part, re.MULTILINE))
        for part in page.split("## Statuses")
    )
    assert columns == COLUMNS
    assert statuses == {status.name.lower(): reason for status, reason in REASONS.items()}


def test_reference_lists_the_public_names():
    page = (DOCS / "reference.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^::: tidygene\.(\w+)", page, re.MULTILINE)) >= set(tg.__all__)
