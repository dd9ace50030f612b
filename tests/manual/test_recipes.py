"""The recipes of docs/data.md give the values that are in their files."""

import re
import shutil
from contextlib import chdir

import polars as pl
import pytest
from pages import DOCS, blocks

from tidygene import DataError

BLOCKS = [block.code for block in blocks(DOCS / "data.md")]
COUNTS = [1520, 1387, 12, 9, 20480, 18950, 310, 275, 85, 0, 4120, 3890]
LOGS = [10.57, 10.44, 3.7, 3.32, 14.32, 14.21, 8.28, 8.11, 6.43, None, 12.01, 11.93]
DESIGN = [("WT", 10.5), ("WT", 28), ("KO", 10.5), ("KO", 28)]


def run_recipe(result, folder=DOCS / "files"):
    """Run the first block, which reads the sheet, and then the one that makes ``result``."""
    (recipe,) = [block for block in BLOCKS if f"\n{result} = " in block]
    namespace = {}
    with chdir(folder):
        exec(BLOCKS[0] + recipe, namespace)
    return namespace[result]


@pytest.mark.parametrize(
    ("result", "genes", "values"),
    [
        ("counts", ["G001", "G002", "G003"], COUNTS),
        ("featurecounts", ["G001", "G002", "G003"], COUNTS),
        ("htseq", ["G001", "G002", "G003"], COUNTS),
        ("star", ["G001", "G002", "G003"], COUNTS),
        ("salmon", ["G001", "G002", "G003"], COUNTS),
        ("from_r", ["G001", "G002", "G003"], LOGS),
        ("proteins", ["P001", "P002;P003"], [20, 21, None, 17, 24, 25, 19, 18]),
        ("diann", ["P001", "P002;P003"], [20, 21, None, 17, 24, 25, 19, 18]),
        ("olink", ["OID001", "OID002", "OID003"], LOGS),
        ("geo", ["1001_at", "1002_at", "1003_at"], LOGS),
        ("from_excel", ["G001", "G002", "G003"], COUNTS),
    ],
)
def test_recipe(result, genes, values):
    if result == "from_excel":
        pytest.importorskip("fastexcel")
    long = run_recipe(result).sort(pl.nth(0), "genotype", "age", descending=[False, True, False])
    assert long[:, 0].unique(maintain_order=True).to_list() == genes
    assert long[:, 2].to_list() == pytest.approx(values)
    assert long.select("genotype", "age").rows() == DESIGN * len(genes)


def run_on_edited(result, file, edit, folder):
    shutil.copytree(DOCS / "files", folder, dirs_exist_ok=True)
    text = (folder / file).read_text(encoding="utf-8")
    assert edit(text) != text
    (folder / file).write_bytes(edit(text).encode())
    return run_recipe(result, folder)


DAMAGE = {
    "a line short": lambda text: "".join(text.splitlines(keepends=True)[:-1]),
    "one line long": lambda text: text.splitlines(keepends=True)[0],
    "cut after a name": lambda text: text[: text.index("\t", text.rindex("\n", 0, -1))],
    "NA": lambda text: re.sub(r"(\t85(\.000)?)\n", "\tNA\n", text),
    "NaN": lambda text: re.sub(r"(\t85(\.000)?)\n", "\tNaN\n", text),
}
PER_SAMPLE = {
    "salmon": "salmon/wt_1/quant.sf",
    "htseq": "htseq/wt_1.txt",
    "star": "star/wt_1_ReadsPerGene.out.tab",
}


@pytest.mark.parametrize("result", PER_SAMPLE)
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_gap_in_one_samples_file_stops_the_recipe(result, damage, tmp_path):
    with pytest.raises(ValueError, match=r"wt_1.*cut short"):
        run_on_edited(result, PER_SAMPLE[result], DAMAGE[damage], tmp_path)


@pytest.mark.parametrize(
    ("result", "file", "edit", "message"),
    [
        ("salmon", PER_SAMPLE["salmon"], lambda text: text[:-6], "cut short"),
        ("geo", "series_matrix.txt", lambda text: text[:-30], "cut short"),
        ("star", PER_SAMPLE["star"], lambda text: text.replace("\t20480", "\t3"), "not a reverse"),
        ("star", PER_SAMPLE["star"], lambda text: text[:-2], "cut short"),
        ("htseq", PER_SAMPLE["htseq"], lambda text: text.replace("\n", "\t7\n"), "several columns"),
        ("proteins", "proteinGroups.txt", lambda text: text + "CON__P9\tAlb\t3", "cut short"),
        ("diann", "report.pg_matrix.tsv", lambda text: text.replace("Nrl", '"N\nrl"'), "break"),
        ("olink", "npx.csv", lambda text: text.replace("wt_2", "wt_1"), "wt_1.*run twice"),
    ],
)
def test_other_faults_stop_a_recipe(result, file, edit, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        run_on_edited(result, file, edit, tmp_path)


def test_an_olink_sample_with_no_sheet_row_is_not_dropped(tmp_path):
    with pytest.raises(DataError, match='"wt_3"'):
        run_on_edited("olink", "npx.csv", lambda text: text.replace("wt_2", "wt_3"), tmp_path)


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("P002;P003", '"P002;P003"'),
        lambda text: re.sub(r"[^\t\n]+", r'"\g<0>"', text),
        lambda text: text.replace("Nrl", '5" end'),
        lambda text: re.sub(r"(?m)^([^\t]*)\t[^\t]*", r"\1", text),
        lambda text: text.replace("\n", "\r\n"),
    ],
    ids=["quoted IDs", "all quoted", "a stray quote", "no Gene names", "CRLF"],
)
def test_maxquant_as_other_programs_save_it(edit, tmp_path):
    long = run_on_edited("proteins", "proteinGroups.txt", edit, tmp_path)
    assert long[:, :3].equals(run_recipe("proteins")[:, :3])


@pytest.mark.parametrize(
    ("result", "file", "edit"),
    [
        ("diann", "report.pg_matrix.tsv", lambda text: text.replace("Nrl", 'subunit B" alpha')),
        ("diann", "report.pg_matrix.tsv", lambda text: re.sub(r"[^\t\n]+", r'"\g<0>"', text)),
        ("htseq", PER_SAMPLE["htseq"], lambda text: re.sub(r"(G00\d)?\t", r"\1\t\1\t", text)),
        ("geo", "series_matrix.txt", lambda text: text.replace("age: ", "days: ")),
        (
            "geo",
            "series_matrix.txt",
            lambda text: re.sub(r"(.*)_ch1(.*\n)", r"\g<0>\1_ch2\2", text),
        ),
    ],
    ids=["a stray quote", "all quoted", "gene names", "no age", "two channels"],
)
def test_other_forms_of_a_file_give_the_same_values(result, file, edit, tmp_path):
    assert run_on_edited(result, file, edit, tmp_path)[:, :3].equals(run_recipe(result)[:, :3])


def test_geo_keeps_titles():
    titles = run_recipe("geo").select("sample", "title").unique(maintain_order=True).rows()
    assert titles == [("GSM1", "wt_1"), ("GSM2", "wt_2"), ("GSM3", "ko_1"), ("GSM4", "ko_2")]
