"""The gate's rules, as values. A rule is parsed word by word, and never evaluated as code."""

import operator
import re
from dataclasses import dataclass, replace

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
_SPELLINGS = str.maketrans({"≤": "<=", "≥": ">=", "“": '"', "”": '"', "−": "-"})
_EXAMPLE = 'A rule reads like "fpr <= 0.01" or "recall >= 90% for north on site = north at fpr 0.001".'


@dataclass(frozen=True)
class Condition:
    name: str  # a column, a feature, or "class"
    comparison: str
    value: str


@dataclass(frozen=True)
class NoSuspects:
    text: str


@dataclass(frozen=True)
class Rule:
    text: str
    metric: str
    comparison: str = ""
    bound: float = 0.0  # or, with `relative`, what is added to the baseline's value
    relative: bool = False
    party: str | None = None  # None is the main global model
    positive: str | None = None  # with many classes, the one set against the rest
    conditions: tuple[Condition, ...] = ()
    each: str | None = None  # a column: the rule must hold on every value of it
    threshold: float | None = None
    fpr: float | None = None
    scored: bool | None = None  # True: it is about the scored instances alone; None: not said


def number_in(word: str) -> float | None:
    """A plain decimal, or a percentage."""
    match = _NUMBER.fullmatch(word)
    return float(match[1]) / (100 if match[2] else 1) if match else None


class _Words:
    def __init__(self, text: str) -> None:
        self._text, plain = text, text.translate(_SPELLINGS).strip()
        self.left = _WORD.findall(plain)
        if _WORD.sub("", plain):
            raise self.fault("a quotation mark is not closed")

    def fault(self, cause: str) -> FedvisError:
        return FedvisError(f'The rule "{self._text}" cannot be read: {cause}.\n{_EXAMPLE}')

    def expected(self, what: str) -> FedvisError:
        if self.left:
            return self.fault(f'"{self.left[0]}" stands where {what} should')
        return self.fault(f"{what} is missing")

    def take(self, *keywords: str) -> str | None:
        word = self.left[0].lower().replace("==", "=") if self.left else None
        if word not in keywords:
            return None
        del self.left[0]
        return word

    def name(self, what: str) -> str:
        if not self.left or self.left[0][0] in "<>=!@":
            raise self.expected(what)
        word = self.left.pop(0)
        return word[1:-1] if word[0] in "\"'" else word

    def number(self) -> float:
        if not self.left or (value := number_in(self.left[0])) is None:
            raise self.expected("a number")
        del self.left[0]
        return value / 100 if self.take("%") else value


def parse_rule(text: str) -> Rule | NoSuspects:
    if text.lower().split() == ["no", "suspects"]:
        return NoSuspects(text)
    words = _Words(text)
    rule = Rule(text, words.name("a metric"))
    while words.left:
        parts = _part(words)
        if any(getattr(rule, name) not in (None, "", ()) for name in parts.keys() - {"bound", "relative"}):
            raise words.fault("it says the same kind of thing twice; give two rules")
        rule = replace(rule, **parts)
    if not rule.comparison:
        raise words.expected("a comparison, such as <= 0.01,")
    if rule.threshold is not None and rule.fpr is not None:
        raise words.fault("it gives both a threshold and a false-positive rate")
    return rule


def _part(words: _Words) -> dict:
    """The next comparison or qualifier, as fields of `Rule`."""
    if comparison := words.take(*HOLDS):
        return {"comparison": comparison, **_bound(words)}
    if words.take("for", "of"):
        if words.take("class"):
            return {"positive": words.name("a class")}
        return {"party": words.name("a party")}
    if words.take("at", "@"):
        if not (kind := words.take("threshold", "fpr")):
            raise words.expected('"threshold" or "fpr"')
        words.take("=")
        return {kind: words.number()}
    if words.take("among"):
        if not words.take("scored"):
            raise words.expected('"scored"')
        return {"scored": True}
    if words.take("on", "where"):
        return {"each": words.name("a column")} if words.take("each") else {"conditions": _conditions(words)}
    raise words.expected('a comparison, "for", "on", "at" or "among"')


def _bound(words: _Words) -> dict:
    if not words.left or not words.left[0].lower().startswith("baseline"):
        return {"bound": words.number()}
    if margin := words.left.pop(0)[len("baseline") :]:  # as in "baseline-1%"
        words.left.insert(0, margin)
    if sign := words.take("+", "-"):
        return {"relative": True, "bound": words.number() * (-1 if sign == "-" else 1)}
    signed = words.left and words.left[0][0] in "+-"
    return {"relative": True, "bound": words.number() if signed else 0.0}


def _conditions(words: _Words) -> tuple[Condition, ...]:
    found: list[Condition] = []
    while not found or words.take("and"):
        name = words.name("a column")
        if not (comparison := words.take(*HOLDS)):
            raise words.expected("a comparison")
        found.append(Condition(name, comparison, words.name("a value")))
    return tuple(found)
