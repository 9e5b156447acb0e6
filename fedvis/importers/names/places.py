"""Read the epoch and the party from paths, judging each path by what differs between all of them."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

from fedvis.errors import FedvisError
from fedvis.importers.arrays import Array
from fedvis.importers.names import words as w
from fedvis.importers.names.patterns import NUMBER, is_only_a_party, matches
from fedvis.words import listed

_GAP = " _-.=:/"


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
    if pattern and not is_only_a_party(pattern):
        return [_by_pattern(array, pattern) for array in arrays]
    found = [Place(array.epoch, _tidy(array.path, positions=array.epoch is None)) for array in arrays]
    if not pattern:
        found = _with_named_epochs(found, arrays)
        if all(place.epoch is None for place in found):
            found = _with_bare_epochs(found, arrays)
    return _shortened(_with_parties(found, arrays))


def names_an_epoch(path: tuple[str, ...]) -> bool:
    return _epoch_after(w.EPOCH, _tidy(path)) is not None


def _by_pattern(array: Array, pattern: str) -> Place:
    match = matches(array.path, pattern)
    assert match
    takes_the_name = "{party}" in pattern and match.start("party") >= len(array.where) - len(array.name)
    if takes_the_name and w.says_only(array.name, w.AROUND_SCORE):  # `y_prob` is no party, but its file is
        match = matches(array.home, pattern) or match
    fields = match.groupdict()
    beyond = _tidy(tuple(array.where[match.end() :].split("/")))
    named = [fields.get("party"), array.party, *(part for part in beyond if not _is_container(part))]
    epoch = int(fields["epoch"]) if "epoch" in fields else array.epoch
    return Place(epoch, (), "/".join(filter(None, named)))


def _tidy(path: tuple[str, ...], positions: bool = False) -> tuple[str, ...]:
    """`positions` keeps the places in JSON lists, which are written as [3]."""
    kept = (part for part in path if positions or not part.startswith("["))
    return tuple(filter(None, map(_without_score_words, kept)))


@lru_cache(maxsize=65_536)
def _without_score_words(name: str) -> str:
    """`y_pred_atlas`, `atlas_predicted_labels` and `client=atlas` give `atlas`."""
    key, equals, value = name.partition("=")
    if equals and w.kind_of(key) in (w.Kind.PARTY, w.Kind.OWNER):
        return value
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


def _without(parts: tuple[str, ...], index: int, start: int, stop: int) -> tuple[str, ...]:
    """The path with the characters from `start` to `stop` cut out of one part."""
    sides = parts[index][:start].rstrip(_GAP + "["), parts[index][stop:].lstrip(_GAP + "]")
    left = _without_score_words("_".join(filter(None, sides)))
    return (*parts[:index], *filter(None, [left]), *parts[index + 1 :])


def _is_container(part: str) -> bool:
    return part.startswith("[") or w.says_only(part, w.CONTAINER)


def _ambiguous(problem: str) -> FedvisError:
    return FedvisError(f"{problem}\nSay which is which with --pattern, such as 'round_{{epoch}}/{{party}}'.")


def _epoch_after(keywords: frozenset[str], parts: tuple[str, ...]) -> Place | None:
    """By the last number that follows one of `keywords`, as in `round_3` or `rounds/3`."""
    found = None
    for index, part in enumerate(parts):
        follows_keyword = index > 0 and parts[index - 1].lower() in keywords - w.SHORT_EPOCH
        if follows_keyword and re.fullmatch(NUMBER, part.strip("[]")):
            found = Place(int(part.strip("[]")), parts[: index - 1] + parts[index + 1 :])
        for word, number in pairwise(w.WORD.finditer(part)):
            if word[0].lower() in keywords and (whole := re.fullmatch(rf"({NUMBER})(\.0+)?", number[0])):
                found = Place(int(whole[1]), _without(parts, index, word.start(), number.end()))
    return found


def _has_fraction_after(keywords: frozenset[str], parts: tuple[str, ...]) -> bool:
    """As in `step0.5`, which makes `step1` beside it a setting too."""
    pairs = (pair for part in parts for pair in pairwise(w.words(part)))
    return any(word in keywords and re.match(r"\d+\.0*[1-9]", number) for word, number in pairs)


def _with_named_epochs(found: list[Place], arrays: Sequence[Array]) -> list[Place]:
    readings = []
    for keywords in (w.ROUND, w.EPOCH - w.ROUND, w.SHORT_EPOCH):
        if any(_has_fraction_after(keywords, place.rest) for place in found):
            continue
        reading = [_epoch_after(keywords, place.rest) for place in found]
        if all(reading) or (any(reading) and keywords is not w.SHORT_EPOCH):
            readings.append(reading)
    varying = [reading for reading in readings if len({place.epoch for place in reading if place}) > 1]
    if len(varying) > 1:
        for array, one, other in zip(arrays, *varying[:2], strict=True):
            if one and other:
                raise _ambiguous(f"{array} holds two numbers that could be the epoch.")
    for reading in varying or readings[:1]:
        for index, (array, place) in enumerate(zip(arrays, reading, strict=True)):
            if place and varying and array.epoch not in (None, place.epoch):
                raise _ambiguous(f"The path of {array} names another epoch than its contents.")
            if place:
                found[index] = place if array.epoch is None else Place(array.epoch, place.rest)
    return found


def _bare_numbers(parts: tuple[str, ...], array: Array, settings: set[str]) -> dict[tuple[int, int], Place]:
    """Whole numbers that no word claims, by their part of the path and their rank from its end."""
    column = array.column and _without_score_words(array.name)  # else the parts end in a file's name
    numbers = {}
    before = ""
    for index, part in enumerate(parts):
        spans = list(w.WORD.finditer(part))
        free = []
        for span in spans:
            claimed = before in w.PARTY | w.OWNER | w.REPEAT and (span is not spans[0] or len(spans) == 1)
            is_setting = before in settings and span is not spans[0]
            if span[0][0].isdecimal() and not claimed and not is_setting:
                free.append(span)
            before = span[0].lower()
        if not (column and index == len(parts) - 1 and part.isdigit()):
            for rank, span in enumerate(reversed(free)):
                if re.fullmatch(NUMBER, span[0]):
                    numbers[index, rank] = Place(int(span[0]), _without(parts, index, *span.span()))
    return numbers


def _with_bare_epochs(found: list[Place], arrays: Sequence[Array]) -> list[Place]:
    """A number is the epoch if the same names come again with other numbers, which count up evenly."""

    def names(reading: list[Place]) -> list[object]:
        return [(place.rest, array.party) for place, array in zip(reading, arrays, strict=True)]

    def recurs(reading: list[Place]) -> bool:  # unlike resnet_18 and vgg_16
        epochs, parties = [place.epoch for place in reading], names(reading)
        cells = len(set(zip(epochs, parties, strict=True)))
        return len(set(epochs)) > 1 and (
            len(set(parties)) == 1 or cells > max(len(set(epochs)), len(set(parties)))
        )

    # Only a word in every path is a setting: `alpha` beside `beta` is a party.
    settings = set(w.SETTING).intersection(*(w.said("/".join(place.rest)) for place in found))
    numbers = [_bare_numbers(place.rest, array, settings) for place, array in zip(found, arrays, strict=True)]
    everywhere = [key for key in numbers[0] if all(key in each for each in numbers)]
    readings = list(filter(recurs, ([each[key] for each in numbers] for key in everywhere)))
    if len(readings) > 1:
        raise _ambiguous(f"{arrays[0]} holds two numbers that could be the epoch.")
    if not readings:
        return found
    reading = readings[0]
    first, second, *later = sorted({place.epoch or 0 for place in reading})
    counts = first <= 1 or later[:1] == [2 * second - first]  # unlike mlp_64 and mlp_128
    if later and later[0] == 10 * second == 100 * first:
        counts = False
    has_parties = len(set(names(reading))) > 1 or w.is_party_name(reading[0].name)
    if arrays[0].party or (counts and has_parties):
        return reading
    if all(array.column and array.home == arrays[0].home for array in arrays):
        return found
    raise FedvisError(
        f"The numbers in {listed(arrays, 3)} could be epochs or parties.\n"
        'If they tell parties apart, add --pattern "{party}"\n'
        f'If they are epochs, add --pattern "{_pattern_of_epochs(arrays, reading[0].epoch)}"'
    )


def _pattern_of_epochs(arrays: Sequence[Array], epoch: int | None) -> str:
    """The pattern that reads `epoch` from the first array's path."""
    path = arrays[0].path
    spans = [(index, span) for index, part in enumerate(path) for span in w.WORD.finditer(part)]
    index, number = [(i, s) for i, s in spans if re.fullmatch(NUMBER, s[0]) and int(s[0]) == epoch][-1]
    before, after = path[index][: number.start()], path[index][number.end() :]
    head, tail = before.rstrip(_GAP), after.lstrip(_GAP)
    middle = before.removeprefix(head) + "{epoch}" + after.removesuffix(tail)
    any_head, any_tail = "*" if head else "", "*" if tail else ""
    if len({array.path[:index] for array in arrays}) > 1:
        return "{party}/" + any_head + middle + any_tail
    if _without_score_words(head):
        return "{party}" + middle + any_tail
    return any_head + middle + ("{party}" if _without_score_words(tail) else any_tail)


def _with_parties(found: list[Place], arrays: Sequence[Array]) -> list[Place]:
    counts = Counter(part for place in found for part in set(place.rest))

    # A folder that holds one whole epoch and nothing else, such as a time stamp, names no party.
    sizes = Counter(place.epoch for place in found)
    within = Counter((part, place.epoch) for place in found for part in set(place.rest[:-1]))
    of_an_epoch = {part for (part, epoch), count in within.items() if count == sizes[epoch] == counts[part]}

    # Where a column or a coordinate names the party, the file's name matters only if two files clash.
    homes = defaultdict(set)
    for place, array in zip(found, arrays, strict=True):
        homes[place.epoch, array.party].add(array.home)
    clash = any(len(paths) > 1 for (_, party), paths in homes.items() if party)

    def party(place: Place, array: Array) -> str:
        own = [part for part in place.rest if counts[part] < len(found)]
        parts = [part for part in own if not _is_container(part) and part not in of_an_epoch] or own[-1:]
        if array.party:
            parts = [part for part in parts if not part.startswith("[")]
            leaf = [part for part in parts if array.column and part == _without_score_words(array.name)]
            parts = [*parts, array.party] if clash else [array.party, *leaf]
        return "/".join(dict.fromkeys(part.strip("[]") for part in parts))

    return [replace(place, party=party(place, array)) for place, array in zip(found, arrays, strict=True)]


def _shortened(found: list[Place]) -> list[Place]:
    """`north/app_north` and `north_test` are `north`, if every party's name has that form."""
    split = {place.party: place.party.partition("/") for place in found}
    heads = {head for head, _, tail in split.values() if head and head in tail}
    if len(heads) == len(split):
        return [replace(place, party=split[place.party][0]) for place in found]
    for word in sorted(w.TESTING):
        ends = re.compile(rf"^{word}[_ .-]|[_ .-]{word}$", re.IGNORECASE)
        if all(ends.search(place.party) for place in found):
            return [replace(place, party=_without_score_words(ends.sub("", place.party))) for place in found]
    return found
