"""Which run a view shows: the recorded one or one run of its sweep, perhaps with one more model."""

from typing import NamedTuple, Self

from fedvis.features.findings.deployed import as_deployed
from fedvis.features.findings.panels import SHOWS_DEPLOYED
from fedvis.run import Run
from fedvis.view.state import Member, ViewState


class RunChoice(NamedTuple):
    """The part of a view state that decides its run, so that the run can be kept while the rest changes."""

    member: Member | None
    dropped: tuple[str, ...] = ()
    deployed: bool = False

    @classmethod
    def of(cls, state: ViewState) -> Self:
        return cls(state.member, state.dropped, SHOWS_DEPLOYED.of(state))

    def within(self, recorded: Run) -> Run:
        run = self.member.within(recorded) if self.member else recorded
        if self.dropped:
            from fedvis.features.contributions.replay import with_dropped  # It is slow to load.

            return with_dropped(run, self.dropped)
        return as_deployed(run) if self.deployed else run


def shown_run(recorded: Run, state: ViewState) -> Run:
    """Give the view's run, with the party that it adds: a replayed average, or the deployed models."""
    return RunChoice.of(state).within(recorded)
