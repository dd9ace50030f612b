"""The GMT recipe of docs/reporting.md gives the sets that are in the file, however it was saved."""

import polars as pl
import pytest
from pages import DOCS, blocks

(RECIPE,) = [block.code for block in blocks(DOCS / "reporting.md") if "sets.gmt" in block.code]
CLEAN = "One, two\thttp://example.org\t1\t007\nThree\t\tNA\tMARCH1\n"


def read(text, folder, monkeypatch):
    (folder / "sets.gmt").write_bytes(text.encode())
    monkeypatch.chdir(folder)
    namespace = {"pl": pl}
    exec(RECIPE, namespace)
    return namespace["sets"]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n"),
        "\ufeff" + CLEAN.replace("\n", "\t\t\r\n").replace("One, two", '"One, two"'),
    ],
)
def test_any_saved_form(text, tmp_path, monkeypatch):
    expected = [("One, two", "1"), ("One, two", "007"), ("Three", "NA"), ("Three", "MARCH1")]
    assert read(text, tmp_path, monkeypatch).rows() == expected


def test_a_line_without_tabs_stops_it(tmp_path, monkeypatch):
    with pytest.raises(AssertionError, match="Four na 5 6"):
        read(CLEAN + "Four na 5 6\n", tmp_path, monkeypatch)
