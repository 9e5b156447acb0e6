"""Read the epoch and the party from paths. A party's name is what sets its path apart from the others."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

from fedvis.errors import FedvisError
from fedvis.importers.arrays import ArrayPath, NamedArray, without
from fedvis.importers.names import vocabulary as v
from fedvis.importers.names.selectors import join_names, split_names, without_suffixes
from fedvis.importers.options import NONE, AmbiguousSource, Options, reading
from fedvis.importers.report import ImportReport
from fedvis.words import listed

Slot = tuple[int, str]  # an epoch and a party

SEPARATORS = " _-.=:/"
_NUMBER = r"[0-9]{1,18}"
_FIELDS = {"{epoch}": f"(?P<epoch>{_NUMBER})", "{party}": "(?P<party>[^/]+?)", "*": "[^/]*"}


@dataclass(frozen=True)
class ParsedPath:
    epoch: int | None
    rest: ArrayPath  # without the epoch and without words such as "preds"
    party: str = ""  # empty if nothing sets the path apart

    @property
    def name(self) -> str:
        """The party, or the best name for one that is alone."""
        return self.party or next((part for part in self.rest[::-1] if not is_container(part)), "model")


def parse_paths(arrays: Sequence[NamedArray], plan: Options) -> list[ParsedPath]:
    """Parse by the plan's pattern, which every path must match, or else by its `path_epoch`."""
    if plan.pattern and pattern_regex(plan.pattern) != _FIELDS["{party}"]:
        return [_by_pattern(array, plan.pattern) for array in arrays]
    parsed = []
    for array, parts in zip(arrays, telling_parts(arrays), strict=True):
        path = cut_epoch(parts, plan.path_epoch) or ParsedPath(None, parts)
        parsed.append(path if array.epoch is None else ParsedPath(array.epoch, path.rest))
    return _shortened(_with_parties(parsed, arrays))


def place_in_slots(
    arrays: Sequence[NamedArray],
    fingerprint: Callable[[NamedArray], int],
    plan: Options,
    report: ImportReport,
) -> dict[NamedArray, Slot]:
    """Give each array its epoch and party. If none names an epoch, all are of epoch 1.

    Beside numbered epochs, an array such as `epoch_best` is left out only if it is a copy of one of them.
    """
    paths = dict(zip(arrays, parse_paths(arrays, plan), strict=True))
    slots = {array: (path.epoch, path.name) for array, path in paths.items() if path.epoch is not None}
    if slots and (example := list(slots)[-1]).epoch is None:
        report.note("epoch", f"from paths such as {example.where}")
    if not slots or plan.unnumbered_epoch:
        epoch = parse_epoch(plan.unnumbered_epoch or "1", "--unnumbered-epoch")
        return {array: slots.get(array, (epoch, path.name)) for array, path in paths.items()}
    unnumbered = without(arrays, slots)
    originals = {fingerprint(array): array for array in slots} if unnumbered else {}
    for array in unnumbered:
        if original := originals.get(fingerprint(array)):
            report.leave_out(array.where, f"a copy of {original}")
    if lost := [array for array in unnumbered if array.where not in report.left_out]:
        taken, last = {part for array in slots for part in array.path}, max(slots.values())[0]
        names = (next((part for part in a.path[::-1] if part not in taken), "/" + a.where) for a in lost)
        readings = [reading(f"it is a model to show beside epoch {last}", unnumbered_epoch=str(last))]
        readings.append(reading("it is not needed", ignore=join_names(dict.fromkeys(names))))
        raise AmbiguousSource(f"No epoch is named for {listed(lost, 3)}, though others have one.", readings)
    return slots


def telling_parts(arrays: Sequence[NamedArray]) -> list[ArrayPath]:
    """Strip each path of its words for scores. Over probabilities, `logit` is a model's name, and stays."""
    called_logits = (array for array in arrays if array.shape and v.LOGIT & v.words(*array.path))
    vocabulary = v.SCORE - v.LOGIT if all(a.in_unit_interval for a in called_logits) else v.SCORE
    paths = ([p for p in a.path if a.epoch is None or not p.startswith("[")] for a in arrays)
    return [tuple(filter(None, (without_score_words(part, vocabulary) for part in path))) for path in paths]


def cut_epoch(parts: ArrayPath, path_epoch: str | None) -> ParsedPath | None:
    """Take the last number behind one of the words, as in `round_3` or `rounds/3`, or that of a rank."""
    if not path_epoch or path_epoch == NONE:
        return None
    if re.fullmatch(r"-?[1-9][0-9]?", path_epoch):
        rank = int(path_epoch)
        for index, span in whole_numbers(parts)[:: 1 if rank > 0 else -1][abs(rank) - 1 :]:
            return ParsedPath(int(span[0]), _cut(parts, index, *span.span()))
        return None
    keywords, parsed = set(split_names(path_epoch.lower())), None
    for index, part in enumerate(parts):
        follows_keyword = index > 0 and parts[index - 1].lower() in keywords - v.SHORT_EPOCH
        if follows_keyword and re.fullmatch(_NUMBER, part.strip("[]")):
            parsed = ParsedPath(int(part.strip("[]")), parts[: index - 1] + parts[index + 1 :])
        for word, number in pairwise(v.TOKEN.finditer(part)):
            if word[0].lower() in keywords and (whole := re.fullmatch(rf"({_NUMBER})(\.0+)?", number[0])):
                parsed = ParsedPath(int(whole[1]), _cut(parts, index, word.start(), number.end()))
    return parsed


def whole_numbers(parts: ArrayPath) -> list[tuple[int, re.Match[str]]]:
    """List them with the index of their part."""
    spans = ((index, span) for index, part in enumerate(parts) for span in v.TOKEN.finditer(part))
    return [(index, span) for index, span in spans if re.fullmatch(_NUMBER, span[0])]


def names_an_epoch(path: ArrayPath) -> bool:
    return cut_epoch(tuple(part for part in path if not part.startswith("[")), ",".join(v.EPOCH)) is not None


def parse_epoch(text: str, source: NamedArray | str) -> int:
    """Read a value such as `3` or `round_3`."""
    match = re.fullmatch(rf"(?:([a-z]+)[ _-]?)?(-?{_NUMBER})(?:\.0*)?", text.lower())
    if not match or (len(match[1] or "") > 2 and match[1] not in v.EPOCH):
        raise FedvisError(f'{source}: the epoch "{text}" is not a whole number.')
    return int(match[2])


def match_pattern(path: Sequence[str], pattern: str) -> re.Match[str] | None:
    """Find where `--pattern` fits, by preference at the end."""
    body, text = pattern_regex(pattern), "/".join(path)
    return re.search(f"(?:^|/){body}$", text) or re.search(f"(?:^|/){body}(?=/)", text)


@lru_cache
def pattern_regex(pattern: str) -> str:
    parts = [without_suffixes(part) for part in pattern.replace("\\", "/").strip("/").split("/")]
    pieces = re.split(r"(\{[^{}]*\}|\*)", re.sub(r"\*+", "*", "/".join(parts)))
    named = [piece for piece in pieces[1::2] if piece != "*"]
    if len(set(named)) < len(named) or set(named) - set(_FIELDS):
        raise FedvisError(f"--pattern {pattern}: it may hold {{epoch}} and {{party}}, once each, and *.")
    return "".join(_FIELDS.get(piece) or re.escape(piece) for piece in pieces)


@lru_cache(maxsize=65_536)
def without_score_words(name: str, vocabulary: frozenset[str] = v.SCORE) -> str:
    """Give `atlas` for `y_pred_atlas`, `atlas_labels` and `client=atlas`."""
    key, equals, value = name.partition("=")
    if equals and v.kind_of(key) in (v.DataKind.PARTY, v.DataKind.SITE):
        return value
    name = v.RESULT.sub("", name)
    spans, affixes = list(v.TOKEN.finditer(name)), vocabulary | (v.AROUND_SCORE - v.SCORE)
    is_score = v.kind_of(name) is v.DataKind.SCORE or v.tokens(name)[-1:] in (("label",), ("labels",))
    if not is_score or re.fullmatch(r"[pP]\d+", name):
        return name
    while spans and spans[-1][0].lower() in affixes:
        name = name[: spans.pop().start()]
    start = 0
    while spans and spans[0][0].lower() in affixes:
        start = spans.pop(0).end()
    return name[start:].strip(SEPARATORS + "()") if spans else ""


def is_container(part: str) -> bool:
    return part.startswith("[") or v.has_only(part, v.CONTAINER)


def _by_pattern(array: NamedArray, pattern: str) -> ParsedPath:
    match = match_pattern(array.path, pattern)
    assert match
    takes_the_name = "{party}" in pattern and match.start("party") >= len(array.where) - len(array.name)
    if takes_the_name and v.has_only(array.name, v.AROUND_SCORE):  # `y_prob` is no party, but its file is.
        match = match_pattern(array.parent, pattern) or match
    fields = match.groupdict()
    beyond = map(without_score_words, array.where[match.end() :].split("/"))
    names = [fields.get("party"), array.party, *(part for part in beyond if not is_container(part))]
    epoch = int(fields["epoch"]) if "epoch" in fields else array.epoch
    return ParsedPath(epoch, (), "/".join(filter(None, names)))


def _cut(parts: ArrayPath, index: int, start: int, stop: int) -> ArrayPath:
    """Cut the characters from `start` to `stop` out of one part."""
    sides = parts[index][:start].rstrip(SEPARATORS + "["), parts[index][stop:].lstrip(SEPARATORS + "]")
    left = without_score_words("_".join(filter(None, sides)), v.SCORE - {"logit"})
    return (*parts[:index], *filter(None, [left]), *parts[index + 1 :])


def _with_parties(paths: list[ParsedPath], arrays: Sequence[NamedArray]) -> list[ParsedPath]:
    counts = Counter(part for path in paths for part in set(path.rest))

    # A folder that holds one whole epoch and nothing else, such as a time stamp, names no party.
    sizes = Counter[int | None](path.epoch for path in paths if path.epoch is not None)
    within = Counter((part, path.epoch) for path in paths for part in set(path.rest[:-1]))
    of_an_epoch = {part for (part, epoch), count in within.items() if count == sizes[epoch] == counts[part]}

    # Where a column or a coordinate names the party, the file's name matters only if two files clash.
    parents = defaultdict(set)
    for path, array in zip(paths, arrays, strict=True):
        parents[path.epoch, array.party].add(array.parent)
    clash = any(len(files) > 1 for (_, party), files in parents.items() if party)

    def party(path: ParsedPath, array: NamedArray) -> str:
        own = [part for part in path.rest if counts[part] < len(paths)]
        parts = [part for part in own if not is_container(part) and part not in of_an_epoch] or own[-1:]
        if array.party:
            parts = [part for part in parts if not part.startswith("[")]
            leaf = [part for part in parts if array.is_column and part in array.name]
            parts = [*parts, array.party] if clash else [array.party, *leaf[-1:]]
        return "/".join(dict.fromkeys(part.strip("[]") for part in parts))

    return [replace(path, party=party(path, array)) for path, array in zip(paths, arrays, strict=True)]


def _shortened(paths: list[ParsedPath]) -> list[ParsedPath]:
    """Shorten `north/app_north` and `north_test` to `north`, if every party's name has that form."""
    split = {path.party: path.party.partition("/") for path in paths}
    heads = {head for head, _, tail in split.values() if head and head in tail}
    if len(heads) == len(split):
        return [replace(path, party=split[path.party][0]) for path in paths]
    for word in sorted(v.TESTING):
        ends = re.compile(rf"^{word}[_ .-]|[_ .-]{word}$", re.IGNORECASE)
        if all(ends.search(path.party) for path in paths):
            return [replace(path, party=without_score_words(ends.sub("", path.party))) for path in paths]
    return paths
