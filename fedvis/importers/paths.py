"""Read the epoch and the party from paths, judging each path by what differs between all of them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

from fedvis.errors import FedvisError
from fedvis.importers import words as w
from fedvis.importers.arrays import Array, listed, without_suffixes

_GAP = " _-.=:/"
_NUMBER = r"[0-9]{1,18}"


@dataclass(frozen=True)
class Place:
    epoch: int | None
    rest: tuple[str, ...]  # the path without the epoch and without words such as "preds"
    party: str = ""  # what sets the path apart from the others; empty if nothing does

    @property
    def name(self) -> str:
        """The best name for a party that is alone."""
        return self.party or next((part for part in self.rest[::-1] if not _is_container(part)), "model")


def places(arrays: Sequence[Array], pattern: str | None = None) -> list[Place]:
    """The place of each array. With a `pattern`, every path must match it."""
    if pattern:
        return [_by_pattern(array, pattern) for array in arrays]
    found = [Place(array.epoch, _tidy(array.path, array.epoch is None)) for array in arrays]
    found = _with_named_epochs(found, arrays)
    if all(place.epoch is None for place in found):
        found = _with_bare_epochs(found, arrays)
    return _shortened(_with_parties(found, arrays))


def matches(path: tuple[str, ...], pattern: str) -> re.Match[str] | None:
    whole, anywhere = _compiled(pattern)
    return whole.search("/".join(path)) or anywhere.search("/".join(path))


def is_spelled_by(path: tuple[str, ...], pattern: str | None) -> bool:
    """Whether `pattern` takes in the last name of `path` along with its word for a metric."""
    match = pattern and w.METRIC.intersection(w.words(pattern.rpartition("/")[2])) and matches(path, pattern)
    return bool(match and match.end() == len(match.string))


def ends_in_a_field(path: tuple[str, ...], pattern: str | None) -> bool:
    """Whether `pattern` says that the number at the end of `path` is an epoch or a party."""
    if not pattern or not (match := matches(path, pattern)):
        return False
    return any(v.isdecimal() and match.end(k) == len(match.string) for k, v in match.groupdict().items())


@lru_cache
def _compiled(pattern: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    fields = {"{epoch}": f"(?P<epoch>{_NUMBER})", "{party}": "(?P<party>[^/]+?)", "*": "[^/]*"}
    parts = [without_suffixes(part) for part in pattern.replace("\\", "/").strip("/").split("/")]
    pieces = re.split(r"(\{[^{}]*\}|\*)", re.sub(r"\*+", "*", "/".join(parts)))
    named = [piece for piece in pieces[1::2] if piece != "*"]
    if len(set(named)) < len(named) or set(named) - set(fields):
        raise FedvisError(f"--pattern {pattern}: it may hold {{epoch}} and {{party}}, once each, and *.")
    body = "".join(fields.get(piece) or re.escape(piece) for piece in pieces)
    return re.compile(f"(?:^|/){body}$"), re.compile(f"(?:^|/){body}(?=/)")


def _by_pattern(array: Array, pattern: str) -> Place:
    match = matches(array.path, pattern)
    assert match
    found = match.groupdict()
    beyond = _tidy(tuple(match.string[match.end() :].split("/")))
    named = [found.get("party"), array.party, *(part for part in beyond if not _is_container(part))]
    epoch = int(found["epoch"]) if "epoch" in found else array.epoch
    return Place(epoch, (), "/".join(filter(None, named)))


def _tidy(path: tuple[str, ...], positions: bool = False) -> tuple[str, ...]:
    """`positions` keeps the places in JSON lists, which are written as [3]."""
    return tuple(filter(None, (without_score_words(p) for p in path if positions or not p.startswith("["))))


@lru_cache(maxsize=65_536)
def without_score_words(name: str) -> str:
    """`y_pred_atlas` and `atlas_predicted_labels` give `atlas`."""
    if (key := name.partition("="))[1] and w.kind_of(key[0]) in (w.Kind.PARTY, w.Kind.OWNER):
        return key[2]
    name = w.FIGURE.sub("", name)
    spans = list(w.WORD.finditer(name))
    if not any(span[0].lower() in w.SCORE for span in spans) or re.fullmatch(r"[pP]\d+", name):
        return name
    while spans and spans[-1][0].lower() in w.AROUND_SCORE:
        name = name[: spans.pop().start()]
    start = 0
    while spans and spans[0][0].lower() in w.AROUND_SCORE:
        start = spans.pop(0).end()
    return name[start:].strip(_GAP + "()") if spans else ""


def _numbered(parts: tuple[str, ...], keywords: frozenset[str]) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Each number that follows one of `keywords`, with the path that remains without the two."""
    for index, part in enumerate(parts):
        if (
            index
            and re.fullmatch(_NUMBER, part.strip("[]"))
            and parts[index - 1].lower() in keywords - w.SHORT_EPOCH
        ):
            yield int(part.strip("[]")), parts[: index - 1] + parts[index + 1 :]
        spans = list(w.WORD.finditer(part))
        for word, number in pairwise(spans):
            if word[0].lower() in keywords and re.fullmatch(_NUMBER, number[0]):
                yield int(number[0]), _without(parts, index, word.start(), number.end())


def _without(parts: tuple[str, ...], index: int, start: int, stop: int) -> tuple[str, ...]:
    sides = parts[index][:start].rstrip(_GAP + "["), parts[index][stop:].lstrip(_GAP + "]")
    left = without_score_words("_".join(filter(None, sides)))
    return (*parts[:index], *filter(None, [left]), *parts[index + 1 :])


def _with_named_epochs(found: list[Place], arrays: Sequence[Array]) -> list[Place]:
    readings = []
    for keywords in (w.ROUND, w.EPOCH - w.ROUND, w.SHORT_EPOCH):
        hits = [list(_numbered(place.rest, keywords))[-1:] for place in found]
        if all(hits) or (any(hits) and keywords is not w.SHORT_EPOCH):
            readings.append(hits)
    varying = [hits for hits in readings if len({hit[0][0] for hit in hits if hit}) > 1]
    if len(varying) > 1 and (both := [a for a, x, y in zip(arrays, *varying[:2], strict=True) if x and y]):
        raise _ambiguous(f"{both[0]} holds two numbers that could be the epoch.")
    for hits in varying or readings[:1]:
        for index, hit in enumerate(hits):
            if hit and (stated := arrays[index].epoch) not in (None, hit[0][0]):
                if varying:
                    raise _ambiguous(f"The path of {arrays[index]} names another epoch than its contents.")
                found[index] = Place(stated, hit[0][1])
            elif hit:
                found[index] = Place(*hit[0])
    return found


def names_an_epoch(path: tuple[str, ...]) -> bool:
    return any(_numbered(_tidy(path), w.EPOCH))


def _bare_numbers(parts: tuple[str, ...], column: bool) -> dict[tuple[int, int], Place]:
    """Numbers that no word claims, by their part of the path and their rank from its end."""
    numbers = {}
    before = ""
    for index, part in enumerate(parts):
        spans = list(w.WORD.finditer(part))
        free = []
        for span in spans:
            claimed = before in w.PARTY | w.OWNER | w.REPEAT and (span is not spans[0] or len(spans) == 1)
            if re.fullmatch(_NUMBER, span[0]) and not claimed:
                free.append(span)
            before = span[0].lower()
        if not (column and index == len(parts) - 1 and part.isdigit()):
            for rank, span in enumerate(free[::-1]):
                numbers[index, rank] = Place(int(span[0]), _without(parts, index, *span.span()))
    return numbers


def _with_bare_epochs(found: list[Place], arrays: Sequence[Array]) -> list[Place]:
    def count(reading: list[Place]) -> tuple[int, int, int]:
        cells = {(place.epoch, (place.rest, a.party)) for place, a in zip(reading, arrays, strict=True)}
        return len({epoch for epoch, _ in cells}), len({name for _, name in cells}), len(cells)

    numbers = [_bare_numbers(place.rest, array.column) for place, array in zip(found, arrays, strict=True)]
    readings = []
    for key in (key for key in numbers[0] if all(key in each for each in numbers)):
        epochs, names, cells = count(reading := [each[key] for each in numbers])
        if epochs > 1 and (names == 1 or cells > max(epochs, names)):  # resnet_18 and vgg_16 are two models
            readings.append(reading)
    if len(readings) > 1:
        raise _ambiguous(f"{arrays[0]} holds two numbers that could be the epoch.")
    if not readings:
        return found
    first, second, *later = sorted({place.epoch or 0 for place in readings[0]})
    counted = first <= 1 or (bool(later) and second - first == later[0] - second)  # unlike mlp_64 and mlp_128
    if arrays[0].party or (counted and (count(readings[0])[1] > 1 or w.is_party_name(readings[0][0].name))):
        return readings[0]
    if all(array.column and array.path[:-1] == arrays[0].path[:-1] for array in arrays):
        return found
    raise _ambiguous(f"The numbers in {listed(arrays, 3)} could be epochs or parties.")


def _shortened(found: list[Place]) -> list[Place]:
    """`north/app_north` and `north_test` are `north`, if every party's name has that form."""
    split = {place.party: place.party.partition("/") for place in found}
    heads = {head for head, _, tail in split.values() if head and head in tail}
    if len(heads) == len(split):
        return [replace(place, party=split[place.party][0]) for place in found]
    for word in w.TESTING:
        ends = re.compile(rf"^{word}[_ .-]|[_ .-]{word}$", re.IGNORECASE)
        if all(ends.search(place.party) for place in found):
            return [replace(place, party=without_score_words(ends.sub("", place.party))) for place in found]
    return found


def _ambiguous(problem: str) -> FedvisError:
    return FedvisError(f"{problem}\nSay which is which with --pattern, such as 'round_{{epoch}}/{{party}}'.")


def _is_container(part: str) -> bool:
    return part.startswith("[") or (bool(said := w.words(part)) and set(said) <= w.CONTAINER)


def _with_parties(found: list[Place], arrays: Sequence[Array]) -> list[Place]:
    counts = Counter(part for place in found for part in set(place.rest))

    # A folder that holds one whole epoch and nothing else, such as a time stamp, names no party.
    sizes = Counter(place.epoch for place in found)
    within = Counter((part, place.epoch) for place in found for part in set(place.rest[:-1]))
    of_an_epoch = {part for (part, epoch), count in within.items() if count == sizes[epoch] == counts[part]}

    def telling(parts: tuple[str, ...]) -> list[str]:
        own = [part for part in parts if counts[part] < len(found)]
        return [part for part in own if not _is_container(part) and part not in of_an_epoch] or own[-1:]

    # Where a column or a coordinate names the party, the file's name matters only if two files clash.
    homes = defaultdict(set)
    for place, array in zip(found, arrays, strict=True):
        homes[place.epoch, array.party].add(array.path[:-1])
    clash = any(len(paths) > 1 for (_, party), paths in homes.items() if party)
    named = []
    for place, array in zip(found, arrays, strict=True):
        parts = telling(place.rest)
        if array.party:
            leaf = without_score_words(array.name)
            parts = [p for p in parts if not p.startswith("[") and (clash or (p == leaf and array.column))]
            parts = [*parts, array.party] if clash else [array.party, *parts]
        named.append(replace(place, party="/".join(dict.fromkeys(part.strip("[]") for part in parts))))
    return named
