"""A comparison in words and tables: for the terminal and the window, and as LaTeX, Markdown and CSV."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from fedvis.features.compare.statistics import PairwiseTest, SeedSummary
from fedvis.words import counted, listed

if TYPE_CHECKING:
    from fedvis.features.compare.compute import Comparison

Table = list[list[str]]  # The first row is the header.
TextColumns = dict[str, list[str]]  # by title, a cell for each method
MEASURES = (
    *("last_few", "best", "worst_sites", "epochs_to_target", "bytes_to_target", "seconds_to_target"),
    *("drift", "client_cosine"),
)
_MOVES = (0.9, "moved alike"), (0.5, "moved partly alike")  # from these cosines up
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "*": "{*}"} | {c: f"\\{c}" for c in "&%$#_{}"}


def digits(result: Comparison) -> int:
    """Choose the decimals that give the largest mean four significant figures."""
    largest = max((abs(method.mean) for method in result.methods if method.final.n), default=0)
    return min(max(3 - math.floor(math.log10(largest)), 0), 12) if largest and largest != 1 else 4


def mean_and_sd(summary: SeedSummary, decimals: int, unit: float = 1) -> str:
    if not summary.n:
        return "n/a"
    sd = f" ± {summary.sd / unit:,.{decimals}f}" if summary.n > 1 else ""
    return f"{summary.mean / unit:z,.{decimals}f}{sd}"


def p_value(p: float) -> str:
    return "n/a" if math.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def _p_words(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def method_table(result: Comparison) -> Table:
    """Give a row for each method, with its results and its costs."""
    return _by_method(result, _result_columns(result) | _cost_columns(result))


def _by_method(result: Comparison, columns: TextColumns) -> Table:
    columns = {"method": [method.name for method in result.methods]} | columns
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def _result_columns(result: Comparison) -> TextColumns:
    """A column that has no value, or repeats the first, is left out."""
    methods, decimals, epoch = result.methods, digits(result), result.question.epoch
    columns = {"seeds": [str(method.final.n) for method in methods]}

    def add(title: str, measure: str) -> None:
        if any(getattr(method, measure).n for method in methods):
            columns[title] = [mean_and_sd(getattr(method, measure), decimals) for method in methods]

    add(f"{result.metric_name}, {'last epoch' if epoch is None else f'epoch {epoch}'}", "final")
    if has_curves(result):
        add(f"mean of last {result.question.last}", "last_few")
        add("best epoch (optimistic)", "best")
    worst = "lowest" if result.higher_is_better is None else "worst"
    add(f"{worst} {'tenth of sites' if max(m.sites for m in methods) > 10 else 'site'}", "worst_sites")
    return columns


def _cost_columns(result: Comparison) -> TextColumns:
    """Give what it takes to reach the target. The smallest mean of a column keeps two significant figures."""
    if not has_curves(result) or math.isnan(result.target):
        return {}
    methods = result.methods
    reached = [f"{method.epochs_to_target.n} of {method.final.n}" for method in methods]
    columns = {f"reach {result.target:,.{digits(result)}f}": reached}
    seconds = "simulated " * any(method.simulated_seconds for method in methods) + "seconds"
    for name, cost, decimals, unit in (
        ("epochs", "epochs", 1, 1),
        ("MB", "bytes", 2, 1e6),
        (seconds, "seconds", 1, 1),
    ):
        summaries = [getattr(method, f"{cost}_to_target") for method in methods]
        if any(summary.n for summary in summaries):
            least = min((summary.mean / unit for summary in summaries if summary.mean > 0), default=1)
            shown = min(max(decimals, 1 - math.floor(math.log10(least))), 6)
            columns[f"{name} to it"] = [mean_and_sd(summary, shown, unit) for summary in summaries]
    return columns


def has_curves(result: Comparison) -> bool:
    return any(len(history.values) > 1 for m in result.methods for history in m.histories.values())


def pair_table(result: Comparison, pairs: Sequence[PairwiseTest]) -> Table:
    form = f"+z,.{digits(result)}f"
    rows = [["method", "against", "difference", "95% interval", "p (Holm)", "test"]]
    for pair in pairs:
        tested = not math.isnan(pair.p)
        seeds = f", {listed(pair.seeds)} seeds" if tested else ""
        # An end that rounds to 0 keeps its sign, which tells whether the interval holds 0.
        ends = (f"{round(end, 15) + 0.0:{form.replace('z', '')}}" for end in (pair.low, pair.high))
        interval = " to ".join(ends) if tested else "n/a"
        difference = "n/a" if math.isnan(pair.difference) else f"{pair.difference:{form}}"
        rows.append([pair.a, pair.b, difference, interval, p_value(pair.p), pair.test + seeds])
    return rows


def verdict(result: Comparison) -> str:
    """Say in a sentence how the leader, or the reference, stands against the others."""
    tests, higher, reference = result.against_anchor(), result.higher_is_better, result.question.reference
    if not tests:
        return f"There is one method, {result.methods[0].name}, and nothing to test it against."
    words = ("higher", "lower") if higher is None else ("better", "worse")[:: 1 if higher else -1]
    groups: dict[str, list[str]] = {}
    for name, test in tests.items():
        relation = f"is {words[test.difference > 0]} than" if test.significant else "cannot be told from"
        groups.setdefault("cannot be tested against" if math.isnan(test.p) else relation, []).append(name)
    clauses = [f"{relation} {listed(names)}" for relation, names in groups.items()]
    clauses.sort(key=lambda clause: clause.startswith("cannot"))
    return f"In {result.metric_name}, {reference or result.methods[0].name} {'; it '.join(clauses)}."


def explanations(result: Comparison, among: set[str]) -> Iterator[str]:
    """Say what the weights show of the pairs among these methods."""
    for test in (test for test in result.drift_pairs if {test.a, test.b} <= among):
        ours, theirs = (f"{result[name].drift.mean:.3g}" for name in (test.a, test.b))
        if test.significant:
            more = "more" if test.difference > 0 else "less"
            evidence = f"{ours} against {theirs}, {_p_words(test.p)}"
            yield f"Clients drift {more} under {test.a} than under {test.b}: {evidence}."
        else:
            noise = f"not tested, with {test.test}" if math.isnan(test.p) else "which is within seed noise"
            yield f"Clients drift {ours} under {test.a} and {theirs} under {test.b}, {noise}."
    for (a, b), cosine in result.path_cosines.items():
        moved = next((words for least, words in _MOVES if cosine.mean >= least), "moved apart")
        seeds = counted(cosine.n, "seed")
        if {a, b} <= among:
            yield f"From the same start, {a} and {b} {moved}: cosine {mean_and_sd(cosine, 2)} over {seeds}."


def numbers(result: Comparison) -> dict[str, Any]:
    """Give the unrounded columns. The test is each method's against the reference, or else the leader."""
    methods, tests = result.methods, result.against_anchor()
    columns: dict[str, Any] = {"method": [m.name for m in methods], "seeds": [m.final.n for m in methods]}
    columns |= {name: [getattr(method, name) for method in methods] for name in ("runs", "mean", "sd")}
    for measure in MEASURES:
        for part in ("mean", "sd"):
            columns[f"{measure}_{part}"] = [getattr(getattr(method, measure), part) for method in methods]
    columns["seeds_reaching_target"] = [method.epochs_to_target.n for method in methods]
    columns["against"] = [tests[method.name].b if method.name in tests else None for method in methods]
    for name in ("difference", "low", "high", "p"):
        columns[name] = [getattr(tests.get(method.name), name, math.nan) for method in methods]
    return columns


def csv_text(result: Comparison) -> str:
    import pyarrow as pa

    from fedvis.spreadsheets import escape_formulas

    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return escape_formulas(pa.array([value]))[0].as_py()
        return "" if value is None or math.isnan(value) else value

    columns, out = numbers(result), io.StringIO()
    rows = ([cell(value) for value in row] for row in zip(*columns.values(), strict=True))
    csv.writer(out, lineterminator="\n").writerows([list(columns), *rows])
    return out.getvalue()


def _paper_tables(result: Comparison) -> list[tuple[Table, int]]:
    """Give each table with the number of its first columns that hold names.

    The costs stand apart, since one table with the results would be wider than a page.
    """
    parts = [(_by_method(result, own), 1) for own in (_result_columns(result), _cost_columns(result)) if own]
    return parts + ([(pair_table(result, result.pairs), 2)] if result.pairs else [])


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def markdown(result: Comparison) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", _one_line(text))

    lines = ["<!-- fedvis compare: mean ± sd over seeds -->"]
    for (header, *rows), names in _paper_tables(result):
        cells = [[escaped(cell) for cell in row] for row in (header, *rows)]
        cells.insert(1, ["---"] * names + ["---:"] * (len(header) - names))
        lines += ["", *(f"| {' | '.join(row)} |" for row in cells)]
    return "\n".join([*lines, "", *(f"- {escaped(caveat)}" for caveat in result.caveats)]).rstrip() + "\n"


def latex(result: Comparison) -> str:
    def line(cells: Sequence[str]) -> str:
        escaped = (_one_line(cell).translate(str.maketrans(_LATEX)) for cell in cells)
        return " & ".join(re.sub(r"(^| )-(?=\d)", r"\1$-$", cell) for cell in escaped) + r" \\"

    lines = ["% fedvis compare: mean and sd over seeds. It needs \\usepackage{booktabs}."]
    lines += [f"% {_one_line(caveat)}" for caveat in result.caveats]
    for (header, *rows), names in _paper_tables(result):
        lines += [
            rf"\begin{{tabular}}{{{'l' * names}{'r' * (len(header) - names)}}}",
            r"\toprule",
            line(header),
        ]
        lines += [r"\midrule", *map(line, rows), r"\bottomrule", r"\end{tabular}", ""]
    return "\n".join(lines)
