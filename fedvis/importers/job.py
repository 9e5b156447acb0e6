"""What every stage is given."""

from collections import defaultdict
from dataclasses import dataclass, field

from fedvis.importers.arrays import Array
from fedvis.importers.options import Options
from fedvis.words import listed

_FIRST = ("instances", "epoch", "party", "global model", "label", "score", "positive class")


@dataclass(frozen=True)
class Job(Options):
    """One import under way: the user's options, and what is decided and left out, to tell them."""

    decided: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list, {t: [] for t in _FIRST}))
    omitted: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # names by reason
    seen: set[tuple[str, ...]] = field(default_factory=set)  # the path of every column and array

    def say(self, topic: str, text: str) -> None:
        if text not in self.decided[topic]:
            self.decided[topic].append(text)

    def leave_out(self, what: Array | str, reason: str) -> None:
        self.omitted[reason].append(what if isinstance(what, str) else what.where)

    def left_out(self) -> list[str]:
        return [f"left out: {listed(names, 4)} ({reason})" for reason, names in self.omitted.items()]

    def mapping(self) -> list[str]:
        decisions = [
            f"{topic}: {listed(said, 4, '; ') if len(said) > 4 else '; '.join(said)}"
            for topic, said in self.decided.items()
            if said
        ]
        return decisions + self.left_out()
