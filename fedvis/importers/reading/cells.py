"""From cells of text, as people and spreadsheets write them, to typed columns."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from fedvis.importers.arrays import Table
from fedvis.importers.names.words import Kind, kind_of

MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "null", "NULL", "None", "<NA>", "-"]

# How Python prints one number of PyTorch, numpy or TensorFlow: tensor(0.93, device='cuda:0').
_PRINTED = r"^(?:tensor|array|np\.\w+|tf\.Tensor)\(\[*([^][, ]+?)\]*(?:, \w+=.*)?\)$"
_EXPONENT = r"([eE][+-]?\d+)?"
# In order of preference. A long or zero-padded run of digits is a name, which a float would round.
_FORMS = {
    "whole": r"[+-]?(0|[1-9]\d{0,17})",
    "name": r"\d+",
    "point": rf"[+-]?((\d+\.?\d*|\.\d+){_EXPONENT} ?%?|[iI]nf(inity)?)",
    "grouped": r"[+-]?[1-9]\d{0,2}(,\d{3})*",  # 1,234 may be either of two numbers; alone, it stays text
    "comma": rf"[+-]?(\d+,?\d*|,\d+){_EXPONENT} ?%?",
    "point in groups": r"[+-]?(0|[1-9]\d{0,2}(,\d{3})*)(\.\d+)?",
    "comma in groups": r"[+-]?(0|[1-9]\d{0,2}([. ]\d{3})*)(,\d+)?",
}
_NUMBERS = set(_FORMS) - {"name", "grouped"}


def forms_of(batches: Iterable[pa.RecordBatch], width: int) -> list[str]:
    """For each column of text, the first form that all of its cells have.

    The decimal mark that other columns leave no doubt of tells what 1,200 or 1.200 is.
    """
    possible = [list(_FORMS) for _ in range(width)]
    for batch in batches:
        for forms, column in zip(possible, batch.columns, strict=True):
            if forms:
                cells = _numeric_cells(column.unique()).drop_null()
                forms[:] = [form for form in forms if _all_match(cells, _FORMS[form])]
    marks = {forms[0].split()[0] for forms in possible if forms and not _is_doubtful(forms)}
    if len(marks := marks & {"point", "comma"}) == 1:
        for forms in filter(_is_doubtful, possible):
            forms.sort(key=lambda form: form.split()[0] not in marks)
    return [forms[0] if forms else "text" for forms in possible]


def _is_doubtful(forms: list[str]) -> bool:
    return {"point in groups", "comma in groups"} <= set(forms) and forms[0] not in ("whole", "name")


def arrow_type(form: str, name: str = "") -> pa.DataType:
    if form not in _NUMBERS:
        few = kind_of(name) not in (Kind.ID, Kind.TEXT)
        return pa.dictionary(pa.int32(), pa.string()) if few else pa.string()
    return pa.int64() if form == "whole" else pa.float64()


def typed(batch: pa.RecordBatch, forms: Sequence[str]) -> pa.RecordBatch:
    return pa.record_batch(list(map(_typed, batch.columns, forms)), names=batch.schema.names)


def table_of_cells(path: tuple[str, ...], names: Sequence[str], columns: Sequence[Sequence[object]]) -> Table:
    """A table from Python values, typed as if they had been written to a CSV file."""
    texts = [pa.array([None if v is None else str(v) for v in column], pa.string()) for column in columns]
    batch = pa.record_batch(texts, names=list(names))
    return Table.of(path, typed(batch, forms_of([batch], len(names))))


def _all_match(cells: pa.Array, form: str) -> bool:
    parts = (cells[:20], cells)  # most misfits show at once
    return all(pc.all(pc.match_substring_regex(p, f"^({form})$"), min_count=0).as_py() for p in parts)


def _numeric_cells(column: pa.Array) -> pa.Array:
    cells = pc.utf8_trim_whitespace(column)
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "\N{MINUS SIGN}", "-")
    if pc.any(pc.ends_with(cells, ")")).as_py():
        cells = pc.replace_substring_regex(cells, _PRINTED, r"\1")
    return pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells)


def _typed(column: pa.Array, form: str) -> pa.Array:
    if form not in _NUMBERS:
        return column
    cells = _numeric_cells(column)
    if form.endswith("groups"):
        cells = pc.replace_substring_regex(cells, "," if form.startswith("point") else "[. ]", "")
    if form.startswith("comma"):
        cells = pc.replace_substring(cells, ",", ".")
    numbers = pc.utf8_trim(cells, "+% ").cast(arrow_type(form))
    if form == "whole":
        return numbers
    return pc.if_else(pc.ends_with(cells, "%"), pc.divide(numbers, 100.0), numbers)
