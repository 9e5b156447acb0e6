"""The gate's rules, as values. A rule is parsed word by word, and never evaluated as code."""

import math
import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import takewhile

from fedvis.errors import FedvisError

HOLDS = {
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
    "!=": operator.ne,
}
_WORD = re.compile(r"""\s*("[^"]*"|'[^']*'|[<>!=]=?|@|[^\s<>!=@"']+)""")
_NUMBER = re.compile(r"([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?)(%?)")
_OTHER = re.compile(r"(baseline|standalone)([+-][0-9.eE%+-]*)?", re.IGNORECASE)  # as in "baseline-1%"
_KEYWORDS = ("for", "of", "at", "among", "on", "where", "and", "between", "per", "set", "+", "-")
_ENDS = {"lower": ("low",), "upper": ("high",), "interval": ("low", "high")}
_TARGET_RATES = ("fpr", "specificity", "tnr", "sensitivity", "recall", "tpr", "fnr")
_SPELLINGS = str.maketrans({"≤": "<=", "≥": ">=", "“": '"', "”": '"', "−": "-"})
_EXAMPLE = 'A rule reads like "fpr <= 0.01" or "recall >= 90% for north on site = north at fpr 0.001".'


@dataclass(frozen=True)
class Condition:
    name: str  # a column, a feature, or "class"
    comparison: str
    value: str


def named_sites(conditions: Iterable[Condition]) -> list[str]:
    """List the NAME of each condition "site = NAME"."""
    return [each.value for each in conditions if (each.name, each.comparison) == ("site", "=")]


def condition_words(conditions: Iterable[Condition]) -> str:
    return " and ".join(f"{each.name} {each.comparison} {each.value}" for each in conditions)


@dataclass(frozen=True)
class TargetRate:
    """A rate that a threshold is chosen to reach, as in "at sensitivity 0.9 per site"."""

    rate: str  # the name of a metric
    level: float
    per_site: bool = False  # each site gets its own threshold, from its own instances
    set_on: tuple[Condition, ...] = ()  # the instances that it is chosen on; by default all


DecisionRule = float | TargetRate | None  # a threshold, a rate to choose one by, or the task's own


@dataclass(frozen=True)
class NoSuspects:
    text: str
    among_judged: bool = False  # Parties that the audit could not judge do not count against it.


@dataclass(frozen=True)
class Rule:
    text: str
    metric: str
    comparison: str = ""
    bound: float = 0.0  # or, with `against`, what is added to the other model's value
    ceiling: float = math.inf  # the second number of "between", whose first is the `bound` of a ">="
    ends: tuple[str, ...] = ()  # those of the 95% interval that are compared, in place of the value
    against: str | None = None  # "baseline", "standalone", "party" or "method"
    rival: str | None = None  # that party or method
    method: str | None = None  # The rule is about this method of a sweep, over its seeds.
    party: str | None = None  # None is the main global model
    positive: str | None = None  # with many classes, the one set against the rest
    conditions: tuple[Condition, ...] = ()
    each: str | None = None  # a column: the rule must hold on every value of it
    threshold: float | None = None
    target: TargetRate | None = None
    scored: bool | None = None  # True: it is about the scored instances alone; None: not said

    def holds(self, low: float, high: float, bound: float) -> bool:
        """Say whether every number from `low` to `high` keeps to the rule. NaN never does."""
        # Rounding must not decide: 0.9 is at least 0.91 - 0.01.
        low, high = (bound if math.isclose(end, bound, rel_tol=1e-12) else end for end in (low, high))
        if self.comparison == "!=":
            return high < bound or low > bound
        return all(HOLDS[self.comparison](end, bound) and end <= self.ceiling for end in (low, high))

    def may_hold(self, low: float, high: float, bound: float) -> bool:
        """Say whether some number from `low` to `high` keeps to the rule."""
        return any(self.holds(each, each, bound) for each in (low, high, min(max(bound, low), high)))


def number_in(word: str) -> float | None:
    """A plain decimal, or a percentage."""
    match = _NUMBER.fullmatch(word)
    return float(match[1]) / (100 if match[2] else 1) if match else None


def _is_plain(word: str) -> bool:
    return word[0] not in "<>=!@\"'" and word.lower() not in _KEYWORDS


class _Words:
    def __init__(self, text: str) -> None:
        self._text, plain = text, text.translate(_SPELLINGS).strip()
        self.left = _WORD.findall(plain)
        self._named = "", -1  # the last name without quotes, and how many words came after it
        if _WORD.sub("", plain):
            raise self.fault("a quotation mark is not closed. A name with an apostrophe takes double quotes")

    def fault(self, cause: str) -> FedvisError:
        return FedvisError(f'The rule "{self._text}" cannot be read: {cause}.\n{_EXAMPLE}')

    def expected(self, what: str) -> FedvisError:
        if not self.left:
            return self.fault(f"{what} is missing")
        cause, (name, after) = f'"{self.left[0]}" stands where {what} should', self._named
        if after == len(self.left) and (rest := list(takewhile(_is_plain, self.left))):
            cause += f". A name of several words takes quotes, as in '{' '.join([name, *rest])}'"
        return self.fault(cause)

    def take(self, *keywords: str) -> str | None:
        word = self.left[0].lower().replace("==", "=") if self.left else None
        if word not in keywords:
            return None
        del self.left[0]
        return word

    def method(self) -> str | None:
        """Take "method NAME". Without a name after it, the word is a party's."""
        named = self.left[1:] and (self.left[1][0] in "\"'" or _is_plain(self.left[1]))
        is_margin = named and self.left[1][0] in "+-"
        return self.name("a method") if named and not is_margin and self.take("method") else None

    def name(self, what: str) -> str:
        if not self.left or self.left[0][0] in "<>=!@":
            raise self.expected(what)
        word = self.left.pop(0)
        if word[0] in "\"'":
            return word[1:-1]
        self._named = word, len(self.left)
        return word

    def number(self) -> float:
        if not self.left or (value := number_in(self.left[0])) is None:
            raise self.expected("a number")
        del self.left[0]
        return value / 100 if self.take("%") else value


def parse_rule(text: str) -> Rule | NoSuspects:
    if (plain := " ".join(text.lower().split())) in ("no suspects", "no suspects among judged"):
        return NoSuspects(text, plain.endswith("judged"))
    words = _Words(text)
    ends = _ends(words)
    rule = Rule(text, words.name("a metric"), ends=ends)
    while words.left:
        parts = _part(words)
        if any(getattr(rule, name) not in (None, "", ()) for name in parts.keys() - {"bound", "ceiling"}):
            raise words.fault("it says the same kind of thing twice; give two rules")
        rule = replace(rule, **parts)
    if not rule.comparison:
        raise words.expected("a comparison, such as <= 0.01,")
    if rule.threshold is not None and rule.target:
        raise words.fault("it gives both a threshold and a rate to choose one by")
    return rule


def parse_target(text: str) -> TargetRate:
    """Read what follows "at" in a rule, given on its own."""
    words = _Words(text)
    target = _target(words)
    if words.left:
        raise words.expected('"per site" or "set on"')
    return target


def _ends(words: _Words) -> tuple[str, ...]:
    """Take "lower bound of" and its like. With no metric after it, the word is the metric's name."""
    following = words.left[1:2]
    if not following or not (
        following[0][0] in "\"'" or _is_plain(following[0]) or following[0].lower() == "of"
    ):
        return ()
    if not (kind := words.take(*_ENDS)):
        return ()
    words.take("bound")
    words.take("of")
    return _ENDS[kind]


def _target(words: _Words) -> TargetRate:
    if not (rate := words.take(*_TARGET_RATES)):
        raise words.expected('"threshold", "sensitivity", "specificity" or "fpr"')
    words.take("=")
    target = TargetRate(rate, words.number())
    if not 0 <= target.level <= 1:
        raise words.fault(f"a rate lies from 0 to 1. For a percentage, write {target.level:g}%")
    while word := words.take(*["per"] * (not target.per_site), *["set"] * (not target.set_on)):
        if not words.take(following := "site" if word == "per" else "on"):
            raise words.expected(f'"{following}"')
        target = replace(target, **{"per_site": True} if word == "per" else {"set_on": _conditions(words)})
    return target


def _part(words: _Words) -> dict:
    """The next comparison or qualifier, as fields of `Rule`."""
    if comparison := words.take(*HOLDS):
        return {"comparison": comparison, **_bound(words)}
    if words.take("between"):
        least = words.number()
        if not words.take("and"):
            raise words.expected('"and"')
        if (most := words.number()) < least:
            raise words.fault('"between" takes the smaller number first')
        return {"comparison": ">=", "bound": least, "ceiling": most}
    if words.take("for", "of"):
        if words.take("class"):
            return {"positive": words.name("a class")}
        method = words.method()
        return {"party": words.name("a party")} if method is None else {"method": method}
    if words.take("at", "@"):
        if not words.take("threshold"):
            return {"target": _target(words)}
        words.take("=")
        return {"threshold": words.number()}
    if words.take("among"):
        if not words.take("scored"):
            raise words.expected('"scored"')
        return {"scored": True}
    if words.take("on", "where"):
        return {"each": words.name("a column")} if words.take("each") else {"conditions": _conditions(words)}
    if word := words.take("per", "set"):
        raise words.fault(
            f'"{word}" belongs right after a rate, as in "at fpr 0.1 per site set on split = val"'
        )
    raise words.expected('a comparison, "for", "on", "at" or "among"')


def _bound(words: _Words) -> dict:
    if not words.left or number_in(words.left[0]) is not None:
        return {"bound": words.number()}
    if other := _OTHER.fullmatch(words.left[0]):
        words.left[:1] = filter(None, [other[2]])
        against = {"against": other[1].lower()}
    elif (method := words.method()) is not None:
        against = {"against": "method", "rival": method}
    else:
        against = {"against": "party", "rival": words.name("a number")}
    if sign := words.take("+", "-"):
        return {**against, "bound": words.number() * (-1 if sign == "-" else 1)}
    signed = words.left and words.left[0][0] in "+-"
    return {**against, "bound": words.number() if signed else 0.0}


def _conditions(words: _Words) -> tuple[Condition, ...]:
    conditions: list[Condition] = []
    while not conditions or words.take("and"):
        name = words.name("a column")
        if not (comparison := words.take(*HOLDS)):
            raise words.expected("a comparison")
        conditions.append(Condition(name, comparison, words.name("a value")))
    return tuple(conditions)
