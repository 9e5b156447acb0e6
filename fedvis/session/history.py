"""Undo and redo."""

from collections import deque
from collections.abc import Hashable
from dataclasses import replace

from fedvis.view.state import ViewState

_DEPTH = 200


class History:
    def __init__(self, state: ViewState) -> None:
        self.state = state
        self.past: deque[ViewState] = deque(maxlen=_DEPTH)
        self.future: deque[ViewState] = deque()
        self._gesture: Hashable = None

    def advance(self, state: ViewState, gesture: Hashable = None) -> None:
        """Changes in a row that name the same `gesture`, such as those of one drag, are one step."""
        if replace(state, theme=self.state.theme) != self.state:
            if gesture is None or gesture != self._gesture:
                self.past.append(self.state)
            self.future.clear()
            self._gesture = gesture
        self.state = state

    def undo(self) -> None:
        self._move(self.past, self.future)

    def redo(self) -> None:
        self._move(self.future, self.past)

    def _move(self, source: deque[ViewState], other: deque[ViewState]) -> None:
        if source:
            other.append(self.state)
            self.state, self._gesture = replace(source.pop(), theme=self.state.theme), None
