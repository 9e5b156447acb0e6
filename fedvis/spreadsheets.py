"""Users' text in a CSV file, written so that a spreadsheet shows it and does not run it."""

import pyarrow as pa
import pyarrow.compute as pc

# Where a spreadsheet would see a formula: at the start of a cell, or after a character that it may split at.
_FORMULA = r"(^|[;\t])([\s\p{Z}\p{C}]*[=+\-@＝＋－＠])"


def escape_formulas(cells: pa.Array) -> pa.Array:
    """Put an apostrophe before each piece of text that a spreadsheet would run."""
    if pa.types.is_dictionary(cells.type):
        return escape_formulas(cells.dictionary).take(cells.indices)
    if cells.type not in (pa.string(), pa.large_string()):
        return cells
    return pc.replace_substring_regex(cells, _FORMULA, r"\1'\2")
