import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fedvis.errors import FedvisError
from fedvis.importers.loading.writer import id_categories
from fedvis.importers.paths import files_under
from fedvis.importers.tables import read_table

COLUMNS = {"round": [1, 2], "client": ["north", "south"], "loss": [0.5, None]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "round,client,loss\n1,north,0.5\n2,south,\n"),
        ("t.csv", "\ufeffResults\r\n\r\nround;client;loss\r\n1;north;0,5\r\n2;south;NA\r\n"),
        ("t.tsv", "round\tclient\tloss\n1\tnorth\t0.5\n2\tsouth\t\n"),
        ("t.jsonl", '{"round": 1, "client": "north", "loss": 0.5}\n{"round": 2, "client": "south"}\n'),
    ],
)
def test_text_formats_give_typed_columns(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_table(tmp_path / name).to_pydict() == COLUMNS


def test_excel_and_parquet_give_the_same_columns(tmp_path):
    book = openpyxl.Workbook()
    for row in [["Results"], [], list(COLUMNS), *zip(*COLUMNS.values(), strict=True)]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    pq.write_table(pa.table(COLUMNS), tmp_path / "t.parquet")
    assert read_table(tmp_path / "t.xlsx").to_pydict() == COLUMNS
    assert read_table(tmp_path / "t.parquet").equals(pa.table(COLUMNS))


def test_a_file_that_is_no_table_is_refused(tmp_path):
    (tmp_path / "t.json").write_text('{"a": [1, 2], "b": 3}')
    with pytest.raises(FedvisError, match="not one table"):
        read_table(tmp_path / "t.json")


def test_links_that_lead_outside_a_folder_are_not_listed(tmp_path):
    folder = tmp_path / "results"
    folder.mkdir()
    for path in (tmp_path / "private.csv", folder / "r10.csv", folder / "r2.csv", folder / ".hidden"):
        path.touch()
    (folder / "outside.csv").symlink_to(tmp_path / "private.csv")
    (folder / "up").symlink_to(tmp_path)
    (folder / "latest.csv").symlink_to("r10.csv")
    assert [path.name for path in files_under(folder)] == ["latest.csv", "r2.csv", "r10.csv"]


@pytest.mark.parametrize("odd", ["zz", "Zoë", "", "a", "x" * 500])
def test_text_ids_are_coded_in_sorted_order(odd):
    ids = ["b10", "a", "B", "b9", "a b", "b", odd]
    column = id_categories(np.array(ids, object))
    assert column.categories == tuple(sorted(set(ids) - {""}))
    assert [(*column.categories, "")[code] for code in column.values] == ids
