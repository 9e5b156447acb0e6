"""Read the epoch and the party from paths, judging each path by what differs between all of them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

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
    found = [Place(array.epoch, _tidy(array.path)) for array in arrays]
    found = _with_named_epochs(found, arrays)
    if all(place.epoch is None for place in found):
        found = _with_bare_epochs(found, arrays)
    return _with_parties(found, arrays)


def matches(path: tuple[str, ...], pattern: str) -> re.Match[str] | None:
    whole, anywhere = _compiled(pattern)
    return whole.search("/".join(path)) or anywhere.search("/".join(path))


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


def _tidy(path: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(filter(None, map(without_score_words, path)))


@lru_cache(maxsize=65_536)
def without_score_words(name: str) -> str:
    """`y_pred_atlas` and `atlas_predicted_labels` give `atlas`."""
    if (key := name.partition("="))[1] and w.kind_of(key[0]) in (w.Kind.PARTY, w.Kind.OWNER):
        return key[2]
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
        if index and re.fullmatch(_NUMBER, part.strip("[]")) and parts[index - 1].lower() in keywords:
            yield int(part.strip("[]")), parts[: index - 1] + parts[index + 1 :]
        spans = list(w.WORD.finditer(part))
        for word, number in zip(spans, spans[1:], strict=False):
            if word[0].lower() in keywords and re.fullmatch(_NUMBER, number[0]):
                before, after = part[: word.start()].rstrip(_GAP), part[number.end() :].lstrip(_GAP)
                left = without_score_words("_".join(filter(None, (before, after))))
                yield int(number[0]), (*parts[:index], *filter(None, [left]), *parts[index + 1 :])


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
    return any(_numbered(path, w.EPOCH))


def _bare_numbers(parts: tuple[str, ...], column: bool) -> dict[tuple[int, bool], Place]:
    """Numbers that no word claims, by their part of the path and by whether they begin it."""
    numbers = {}
    for index, part in enumerate(parts):
        if index and w.kind_of(parts[index - 1]) in (w.Kind.PARTY, w.Kind.OWNER):
            continue
        if column and index == len(parts) - 1 and part.isdigit():
            continue
        front = re.fullmatch(rf"\[?(?P<n>{_NUMBER})\]?(?:[_ -](?P<left>.+))?", part)
        back = re.fullmatch(rf"(?P<left>.*?[^\W_])[_ -]?(?<![0-9])(?P<n>{_NUMBER})", part)
        for is_front, match in ((True, front), (False, back)):
            left = (match and match["left"]) or ""
            if match and (is_front or w.kind_of(left) not in (w.Kind.PARTY, w.Kind.OWNER)):
                rest = (*parts[:index], *filter(None, [without_score_words(left)]), *parts[index + 1 :])
                numbers[index, is_front] = Place(int(match["n"]), rest)
    return numbers


def _with_bare_epochs(found: list[Place], arrays: Sequence[Array]) -> list[Place]:
    numbers = [_bare_numbers(place.rest, array.column) for place, array in zip(found, arrays, strict=True)]
    readings = [[each[key] for each in numbers] for key in numbers[0] if all(key in each for each in numbers)]
    readings = [reading for reading in readings if len({place.epoch for place in reading}) > 1]
    if len(readings) > 1:
        raise _ambiguous(f"{arrays[0]} holds two numbers that could be the epoch.")
    if not readings:
        return found
    cells = {
        (place.epoch, (place.rest, array.party)) for place, array in zip(readings[0], arrays, strict=True)
    }
    epochs, names = ({cell[i] for cell in cells} for i in (0, 1))
    if len(names) > 1:  # resnet_18 and vgg_16 are two models, not two epochs
        return readings[0] if len(cells) > max(len(epochs), len(names)) else found
    if arrays[0].party or w.is_party_name(readings[0][0].name):
        return readings[0]
    if all(array.column and array.path[:-1] == arrays[0].path[:-1] for array in arrays):
        return found
    raise _ambiguous(f"The numbers in {listed(arrays, 3)} could be epochs or parties.")


def _ambiguous(problem: str) -> FedvisError:
    return FedvisError(f"{problem}\nSay which is which with --pattern, such as 'round_{{epoch}}/{{party}}'.")


def _is_container(part: str) -> bool:
    return part.startswith("[") or (bool(said := w.words(part)) and set(said) <= w.CONTAINER)


def _with_parties(found: list[Place], arrays: Sequence[Array]) -> list[Place]:
    counts = Counter(part for place in found for part in set(place.rest))

    def telling(parts: tuple[str, ...]) -> list[str]:
        own = [part for part in parts if counts[part] < len(found)]
        return [part for part in own if not _is_container(part)] or own[-1:]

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
