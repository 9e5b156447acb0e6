"""What an import tells the user: what it read as what, and what it left out."""

from collections import defaultdict

from fedvis.words import listed

_FIRST_TOPICS = ["instances", "task", "epoch", "party", "site", "global model"]
_FIRST_TOPICS += ["label", "score", "positive class"]


class ImportReport:
    def __init__(self) -> None:
        self.notes: dict[str, list[str]] = defaultdict(list, {topic: [] for topic in _FIRST_TOPICS})
        self.left_out: dict[str, str] = {}  # the reason, by name

    def note(self, topic: str, text: str) -> None:
        if text not in self.notes[topic]:
            self.notes[topic].append(text)

    def leave_out(self, name: str, reason: str) -> None:
        self.left_out.setdefault(name, reason)

    def left_out_lines(self) -> list[str]:
        by_reason = defaultdict(list)
        for name, reason in self.left_out.items():
            by_reason[reason].append(name)
        return [f"left out: {listed(names, 4)} ({reason})" for reason, names in by_reason.items()]

    def lines(self) -> list[str]:
        topics = [f"{topic}: {'; '.join(texts[:5])}" for topic, texts in self.notes.items() if texts]
        return topics + self.left_out_lines()
