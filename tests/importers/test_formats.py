"""Files as people really save them, and files that must not be believed."""

import gzip
import io
import pickle
import zipfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

from fedvis import open_run
from fedvis.importers import values
from fedvis.importers.formats import columns, delimited
from fedvis.importers.formats.columns import columns_of
from fedvis.importers.formats.file import NamedTable
from fedvis.importers.report import ImportReport
from fedvis.progress import listening
from tests.importers.layouts import (
    TWO,
    Y,
    assert_holds,
    both,
    imported,
    mapping,
    readings,
    refusal,
    shuffled,
    write,
)

CLEAN = (
    "round,client,id,label,score\n1,Zoë,7,ham,0.125\n1,Zoë,8,spam,0.75\n2,Zoë,8,spam,0.5\n2,Zoë,7,ham,0.25\n"
)
SAVED_AS = {
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "a hint for Excel": "sep=;\n" + CLEAN.replace(",", ";"),
    "a hint for Excel, with commas": "sep=,\r\n" + CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.split()),
    "a title": "Results, final\n\n" + CLEAN,
    "a padded title": "Results,,,,\n,,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("75\n", "75\n\n,,,,\n") + "\n \n",
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "a header in capitals": CLEAN.replace("round,client,id,label,score", "ROUND,Client,ID,Label,SCORE"),
    "the header again": CLEAN.replace("75\n", "75\nround,client,id,label,score\n"),
    "percent signs": CLEAN.replace("0.125", "12.5%").replace("0.75", "75%"),
    "whole numbers as floats": CLEAN.replace("\n2,", "\n2.0,").replace(",8,", ",8.0,"),
    "a party in another case": CLEAN.replace("2,Zoë,8", "2,ZOE\u0308,8"),
}


@pytest.fixture(params=["carefully", "quickly, in pieces"])
def either_way(request, monkeypatch):
    if request.param != "carefully":
        monkeypatch.setattr(delimited, "_SMALL", 0)
        monkeypatch.setattr(delimited, "_BLOCK", 256)


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_table_saved_another_way_is_the_same_run(name, either_way, tmp_path):
    run = imported(tmp_path, {"r.csv": SAVED_AS[name]})
    assert_holds(run, {(1, "Zoë"): [0.125, 0.75], (2, "Zoë"): [0.25, 0.5]}, [0, 1])


def test_batches_do_not_show_in_the_result(either_way, tmp_path):
    rows = [row | {"text": f'line one\n"line" {row["id"]}, two'} for row in shuffled(TWO.rows())]
    run = imported(tmp_path, {"r.csv": rows})
    assert_holds(run, TWO.expected())
    assert run.text[1] == 'line one\n"line" 107, two'


def test_a_column_may_change_its_type_far_down(either_way, tmp_path):
    lines = [f"{i},{i % 2},{i % 3 % 2}\n" for i in range(2_000)]
    run = imported(tmp_path, {"r.csv": "id,label,score\n" + "".join(lines) + f"{2**64 - 1},1,0.75\n"})
    assert (run.size, run.scores(1, "r")[-1]) == (2_001, 0.75)
    assert str(2**64 - 1) in run.column("id").categories


def test_a_label_that_changes_far_down_is_refused(either_way, tmp_path):
    rows = TWO.rows()
    rows[-1]["label"] ^= 1
    assert 'the id "513" comes twice' in refusal(tmp_path, {"r.csv": rows})


@pytest.mark.parametrize("income", ['"12,500.5"', '"12.500,5"', '"12\u00a0500,5"', "１２５００.５"])
def test_a_feature_may_have_thousands_marked(income, tmp_path):
    run = imported(tmp_path, {"r.csv": f"income,label,score\n{income},0,0.1\n7,1,0.9\n8,1,0.8"})
    assert run.features.tolist() == [[12_500.5], [7], [8]]


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_must_be_named(encoding, tmp_path):
    files = {"r.csv": CLEAN.encode(encoding)}
    assert "--file-encoding" in refusal(tmp_path, files)
    assert imported(tmp_path, files, file_encoding=encoding).parties == ["Zoë"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"r.csv": CLEAN + "2,Zoë,9"}, "a row has 3 cells where the table has 5: '2,Zoë,9'"),
        ({"r.csv": CLEAN + "2,Zoë,,ham,0.1"}, 'r/id (epoch 2, "Zoë") has no id'),
        ({"r.csv": CLEAN + "2,,9,ham,0.1"}, 'a row has nothing in "client"'),
        ({"r.csv": "label,score\n0,0.1".encode("utf-16-le")}, "--file-encoding"),
        ({"r.csv": (CLEAN * 12_000).encode() + b"2,Zo\xeb,9,ham,0.1"}, "is not UTF-8 text"),
        ({"r.h5": {"df@pandas_type": "frame"}}, "in pandas' own layout"),
        ({"r.csv.gz": gzip.compress(CLEAN.encode())[:-20]}, "r.csv.gz cannot be read"),
        ({"r.json": '{"y": [0, 1], "y": [1, 0]}'}, 'has the key "y" twice'),
        ({"r.json": "[" * 100_000}, "r.json cannot be read"),
        ({"r.parquet": "PAR1"}, "r.parquet cannot be read"),
        ({"r.npz": "PK"}, "r.npz cannot be read"),
        ({"r.h5": "HDF"}, "r.h5 is not an HDF5 file"),
        ({"r.xlsx": "PK"}, "r.xlsx cannot be read"),
    ],
)
def test_a_broken_file_is_named_with_the_cause(files, cause, tmp_path):
    assert cause in refusal(tmp_path, files)


@pytest.mark.parametrize(
    ("suffix", "damaged"), [("csv", CLEAN + "2,Zoë,9"), ("npz", "PK"), ("json", '{"a": [0.')]
)
def test_a_damaged_file_among_others_can_be_left_out_and_its_namesakes_stay(suffix, damaged, tmp_path):
    files = {"y_true.npy": [0, 1], "round_1/north.npy": [0.25, 0.75], "round_2/south.npy": [0.5, 0.125]}
    files |= {f"round_2/north.{suffix}": damaged, "old.npy": [0.5, 0.5], "round_2/west.csv": ""}
    [options] = readings(tmp_path, files, ignore="old")
    assert options == {"ignore": f"old,/round_2/north.{suffix}"}
    run = imported(tmp_path, files, **options)
    assert_holds(run, {(1, "north"): [0.25, 0.75], (2, "south"): [0.5, 0.125]}, [0, 1])
    assert "left out: round_2/west.csv (empty)" in mapping(run)


@pytest.mark.parametrize(
    ("text", "classes"),
    [
        ("tabby cat\r\nant\r\nsea eel\r\n", ["tabby cat", "ant", "sea eel"]),
        ("class\ncat\nant\neel\n", ["0", "1", "2"]),
        ("0 cat\n1 ant\n2 eel\n", ["cat", "ant", "eel"]),
    ],
)
def test_a_text_file_may_name_the_classes_line_by_line(text, classes, tmp_path):
    files = {
        "y_true.npy": [0, 1, 2, 1],
        "probs.npy": np.eye(3)[[0, 1, 2, 1]] * 0.7 + 0.1,
        "classes.txt": text,
    }
    assert imported(tmp_path, files).classes == classes


def test_json_may_quote_its_numbers_and_spell_its_gaps(tmp_path):
    run = imported(
        tmp_path, {"r.json": '{"y": ["0", "1", "1"], "a": ["0.25", "n/a", 0.75], "b": [NaN, null, 0.6]}'}
    )
    assert_holds(run, {(1, "a"): [0.25, np.nan, 0.75], (1, "b"): [np.nan, np.nan, 0.6]}, [0, 1, 1])


def test_a_header_of_0_and_1_from_pandas_is_no_instance(tmp_path):
    run = imported(tmp_path, {"y.txt": "0\n1\n", "a.csv": "0,1\n0.9,0.1\n0.2,0.8\n"})
    assert_holds(run, {(1, "a"): [0.1, 0.8]}, [0, 1])


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_no_pickle_is_ever_loaded(tmp_path):
    mark = Touch(tmp_path / "unpickled")
    objects = np.array([mark], object)
    message = refusal(tmp_path, {"a.npy": objects, "b.npz": {"preds": objects}, "c.pkl": pickle.dumps(mark)})
    assert "a and b/preds (pickled objects" in message
    assert "c.pkl (a pickle" in message
    assert not mark.path.exists()


@pytest.mark.parametrize("how", ["link", "storage", "virtual"])
def test_hdf5_never_reads_another_file(how, tmp_path):
    scores = TWO.cube[0, 0]
    other = write(tmp_path, {"other.h5": {"p": scores}, "other.bin": scores.tobytes()}) / "other.h5"
    with h5py.File(write(tmp_path / "in", {"r.h5": {"y": Y}}) / "r.h5", "a") as file:
        if how == "link":
            file["preds"] = h5py.ExternalLink(other, "p")
        elif how == "storage":
            file.create_dataset(
                "preds", scores.shape, "f8", external=[(other.with_suffix(".bin"), 0, scores.nbytes)]
            )
        else:
            layout = h5py.VirtualLayout(scores.shape, "f8")
            layout[:] = h5py.VirtualSource(other, "p", scores.shape)
            file.create_virtual_dataset("preds", layout)
    assert ("a link, which is never followed" if how == "link" else "points to another file") in refusal(
        tmp_path / "in", {}
    )


def test_an_hdf5_group_that_holds_itself_is_read_once(tmp_path):
    with h5py.File(write(tmp_path, {"r.h5": {"y": Y, "a/preds": TWO.cube[0, 0]}}) / "r.h5", "a") as file:
        file["a/again"] = file["a"]
    assert open_run(tmp_path).parties == ["a"]


@pytest.mark.parametrize("name", ["r.h5", "r.npy", "r.npz"])
def test_an_enormous_declared_array_is_refused(name, tmp_path):
    shape = (10**6, 10**6)
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
    if name == "r.h5":
        with h5py.File(tmp_path / name, "w") as file:
            file.create_dataset("preds", shape, "f4", chunks=True)
    elif name == "r.npy":
        write(tmp_path, {name: header.getvalue()})
    else:
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("preds.npy", header.getvalue())
    assert "declares 4,000,000,000,000 bytes" in refusal(tmp_path, {})


def test_a_run_that_would_be_all_gaps_is_refused(tmp_path):
    row = np.arange(600_000)
    files = {"r.npz": {"client": row // 150, "sample_id": row, "label": row % 2, "score": row % 2 * 0.9}}
    assert "would take 10 GB" in refusal(tmp_path, files)


def test_reading_reports_its_progress(either_way, tmp_path):
    reports = []
    with listening(lambda *report: reports.append(report)):
        run = imported(tmp_path, {"r.csv": TWO.rows()})
    size = (tmp_path / "r.csv").stat().st_size
    assert ("Reading r.csv", size, size) in reports
    assert ("Writing the run", 2, 3) in reports
    assert "left out" not in mapping(run)


def test_a_party_in_another_spelling_is_the_same_in_records_of_arrays(tmp_path):
    names = {1: "North Site", 2: "NORTH\u00a0site"}
    rounds = [{"round": e, "client": name, "scores": TWO.cube[e, 0]} for e, name in names.items()]
    run = imported(tmp_path, {"r.json": {"y": Y, "rounds": rounds}})
    assert_holds(run, {(e, "North Site"): TWO.cube[e, 0] for e in names})


def test_an_empty_column_is_no_feature(tmp_path):
    run = imported(tmp_path, {"r.csv": "label,north,south\n0,0.1,\n1,0.9,"})
    assert not run.has_features
    assert "left out: south (empty)" in mapping(run)


def test_arrow_parses_on_no_thread_of_its_own(either_way, tmp_path, monkeypatch):
    """Such a thread would need the interpreter, and abort a program that is ending."""
    calls, read_csv = [], pyarrow.csv.read_csv

    def watched(stream, reading, *options):
        calls.append((isinstance(stream, pyarrow.BufferReader), reading.use_threads))
        return read_csv(stream, reading, *options)

    monkeypatch.setattr(pyarrow.csv, "read_csv", watched)
    for encoding in (None, "utf-16"):
        files = {"r.csv.gz": gzip.compress(CLEAN.encode(encoding or "utf-8"))}
        assert imported(tmp_path, files, file_encoding=encoding).parties == ["Zoë"]
    assert set(calls) == {(True, False)}


@pytest.mark.parametrize("delimiter", ["\t", ","])
@pytest.mark.parametrize("closing", ['closed" later', 'a disk of 5"', "never closed"])
def test_a_stray_quote_swallows_no_rows(delimiter, closing, either_way, tmp_path):
    texts = [{30: '"unclosed start', 34: closing}.get(row, f"t{row}") for row in range(len(Y))]
    rows = [("label", "score", "text"), *zip(Y, TWO.cube[0, 0], texts, strict=True)]
    run = imported(tmp_path, {"r.tsv": "".join(delimiter.join(map(str, row)) + "\n" for row in rows)})
    assert_holds(run, {(1, "r"): TWO.cube[0, 0]})
    assert list(run.text) == texts


def test_a_large_clean_file_is_parsed_in_one_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_SMALL", 0)
    monkeypatch.delattr(delimited, "_parse_carefully")
    assert_holds(imported(tmp_path, {"r.csv": TWO.rows()}), TWO.expected())


def test_a_cell_may_be_long(tmp_path):
    texts = ["x, " * 700_000, *(f"t{row}" for row in range(1, len(Y)))]
    run = imported(tmp_path, {"r.csv": {"label": Y, "score": TWO.cube[0, 0], "text": texts}})
    assert_holds(run, {(1, "r"): TWO.cube[0, 0]})
    assert run.text[0] == texts[0].strip()


@pytest.mark.parametrize(
    "cell",
    [
        lambda i: list(range(3 + i % 5)),
        lambda i: ["a"] * (i % 3),
        lambda i: bytes([255, i]),
        lambda i: {"bytes": b"\xff"},
    ],
)
@pytest.mark.parametrize("ignore", [None, "odd"])
def test_a_ragged_or_binary_parquet_column_is_left_out(cell, ignore, tmp_path):
    rows = [{"label": int(Y[i]), "score": TWO.cube[0, 0, i], "odd": cell(i)} for i in range(len(Y))]
    run = imported(tmp_path, {"r.parquet": rows}, ignore=ignore)
    assert_holds(run, {(1, "r"): TWO.cube[0, 0]})
    assert list(run.notes["left_out"]) == ["r/odd"]


def test_a_link_that_leads_outside_is_followed_only_if_it_is_named(tmp_path):
    write(tmp_path, {"private.npy": TWO.cube[0, 1], "in/y.npy": Y, "in/a.npy": TWO.cube[0, 0]})
    (tmp_path / "in/b.npy").symlink_to(tmp_path / "private.npy")
    run = open_run(tmp_path / "in")
    assert (run.parties, list(run.notes["left_out"])) == (["a"], ["b.npy"])
    assert open_run(*(tmp_path / "in").iterdir()).parties == ["a", "b"]


@pytest.mark.parametrize(
    ("row", "examples", "metrics"),
    [
        ('1,a,0.125,"1,200"', 1200, {"loss": 0.125}),
        ("1;a;0,125;1.200", 1200, {"loss": 0.125}),
        ("1;a;2;1.200", None, {"loss": 2, "num_examples": 1.2}),
        ("1;a;1,125;1.200,0", 1200, {"loss": 1.125}),
    ],
)
def test_the_other_columns_tell_a_mark_of_thousands_from_a_decimal_one(
    row, examples, metrics, either_way, tmp_path
):
    party = imported(
        tmp_path, {"r.csv": f"{row[1].join(['round', 'client', 'loss', 'num_examples'])}\n{row}"}
    ).party("a")
    assert (party.examples, party.metrics) == (examples, metrics)


@pytest.mark.parametrize("column", [b"\x05label", b"\x07element"])
def test_parquet_whose_schema_belies_its_statistics_does_not_abort_the_program(column, tmp_path):
    path = write(tmp_path, {"r.parquet": {"label": Y, "score": both(TWO.cube[0, 0])}}) / "r.parquet"
    optional, required = b"\x25\x02\x18" + column, b"\x25\x00\x18" + column
    assert "cannot be read" in refusal(tmp_path, {path.name: path.read_bytes().replace(optional, required)})


@pytest.mark.parametrize("spell", [int, lambda n: 10**12 - 977 * n, float, "case {}".format])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_the_ways_for_a_large_table_give_the_same_run(spell, is_shuffled, either_way, tmp_path, monkeypatch):
    monkeypatch.setattr(values, "_HASHED_ROWS", 0)
    monkeypatch.setattr(columns, "_SHORTEST_STRETCH", 1)
    rows = [row | {"id": spell(row["id"]), "ward": f"ward {row['id'] % 3}"} for row in TWO.rows()]
    rows = [row for at, row in enumerate(rows) if at != 100]
    run = imported(tmp_path, {"r.csv": shuffled(rows) if is_shuffled else rows})
    ids, wards = run.column("id"), run.column("ward")
    names = ids.values.tolist() if ids.categories is None else [ids.categories[code] for code in ids.values]
    for row in rows:
        at = names.index(row["id"])
        assert run.scores(row["round"], row["client"])[at] == pytest.approx(row["score"])
        assert (run.labels[at], wards.categories[wards.values[at]]) == (row["label"], row["ward"])
    assert np.isnan(run.scores(1, "borealis")).sum() == 1


def test_an_import_forecasts_no_size(tmp_path, caplog):
    caplog.set_level("INFO", "fedvis")
    imported(tmp_path, {"r.csv": TWO.rows()})
    assert not caplog.messages


@pytest.mark.parametrize("changed", [None, 0, 3_000, 10_499])
def test_ids_that_start_over_in_each_epoch_are_read_row_by_row(changed):
    cells = [f"case {row % 3_000}" for row in range(10_500)]
    if changed is not None:
        cells[changed] = "case 7"
    table = pa.table({"id": pa.chunked_array([cells[:4_321], cells[4_321:]])})
    (ids,) = columns_of(NamedTable(("r",), table), ImportReport())
    assert ids.texts() == cells
