"""What a site does during one task of its framework: it logs at home, and reports what it has agreed to."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any

from fedvis.errors import FedvisError
from fedvis.files import atomic_write
from fedvis.privacy import BudgetSpent, Policy, release
from fedvis.privacy.plan import ReleasePlanner
from fedvis.run import Role, read_run
from fedvis.site.home import HomeRun, digests_of, logger
from fedvis.site.messages import GLOBAL, ModelResult, Problem, Report, Request, own_party, to_bytes
from fedvis.site.sharing import Share, Sharing

FOLDER = "fedvis-site"


@dataclass(frozen=True)
class Call:
    """The arguments of one call of `fedvis.site.log`."""

    instances: Mapping[str, Any]  # for the recorder itself
    results: Mapping[str, Any]  # for its `log`
    role: Role | None = None
    party: str | None = None
    site: str | None = None
    sharing: Sharing = field(default_factory=Sharing)
    questions: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)  # what a summary is to answer


def home_of(site: str, training: str, sharing: Sharing, workspace: Path) -> HomeRun:
    """All of a site's runs lie in one folder, so that one privacy ledger covers them."""
    folder = workspace / Path(sharing.folder or FOLDER).expanduser()
    return HomeRun(folder / re.sub(r"^\.|[^\w .-]", "_", site) / f"{training}.h5", site)


@dataclass
class Visit:
    """One task at one site. Nothing that goes wrong here reaches the framework."""

    request: Request | None  # None if the framework does not say which round it is
    site: str | None  # the name that the site gives itself
    sharing: Sharing = field(default_factory=Sharing)
    workspace: Path = field(default_factory=Path.cwd)
    unnamed: str = "site"  # what stands for the name at home, if it has none
    default_role: Role | None = None  # None is the model that came with the task
    keeps_training: bool = True  # What the site trains in this task is aggregated.
    problem: Problem | None = None

    def __post_init__(self) -> None:
        self._home: HomeRun | None = None
        self._results: list[ModelResult] = []
        self._instances: dict[str, Any] = {}
        self._questions: dict[str, tuple[Any, ...]] = {}
        self._parties: set[tuple[int, str]] = set()
        self._is_ambiguous = False

    @property
    def name(self) -> str:
        return self.site or self.unnamed

    @contextmanager
    def guarded(self, problem: Problem = Problem.LOG) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Training must go on as it would without fedvis.
            self.problem = self.problem or problem
            logger.warning("fedvis could not record at %s: %s: %s", self.name, type(error).__name__, error)

    def log(self, call: Call) -> None:
        if not (request := self.request):
            raise FedvisError("The server does not record, and its message names no round.")
        if not self._home:
            self.site = self.site or call.site
        self.sharing = call.sharing.within(self.sharing).within(Sharing.configured(os.environ))
        self._home = self._home or home_of(self.name, request.training, self.sharing, self.workspace)
        role = call.role or self.default_role
        if role is Role.LOCAL and not self.keeps_training:
            return
        if role in (None, Role.GLOBAL):
            if call.party:
                raise FedvisError("The server names the model that it sent. With party=, say role= too.")
            if not request.party:
                return
            result = ModelResult(request.epoch, None, None, call.results)
            model = {"party": request.party, "role": request.role}
        else:
            result = ModelResult(request.latest, role, call.party, call.results)
            model = {"party": own_party(self.name, role, call.party), "role": role, "site": self.name}
        if (result.epoch, model["party"]) in self._parties:
            self._is_ambiguous = True
            raise FedvisError(
                f'"{model["party"]}" is logged twice in one task, so nothing of this task is shared.\n'
                'Log all instances in one call, and say role="global" or role="local" for each model.'
            )
        self._home.log(call.instances, request.latest, result.epoch, **model, **call.results)
        self._parties.add((result.epoch, model["party"]))
        self._results.append(result)
        self._questions |= call.questions
        if self.sharing.share is Share.INSTANCES and digests_of(call.instances) == self._home.digests:
            self._instances = dict(call.instances)

    def report(self) -> bytes:
        """End the task, and give what goes to the server with its reply."""
        shared: dict[str, Any] = {}
        with self.guarded(Problem.RELEASE):
            if self._home and self.request and self._results and not self._is_ambiguous:
                shared = self._shared(self._home, self.request)
        self._results = []
        with self.guarded(Problem.RELEASE):
            return Report(self.site, self.problem, **shared).encode()
        return Report(self.site, self.problem).encode()

    def take_over(self, earlier: "Visit") -> None:
        """Report with this task what was logged after the earlier one had ended."""
        if earlier.sharing.share in (None, Share.INSTANCES):  # This task's setting must not undo a stricter.
            self._results, self._instances = earlier._results, earlier._instances
        self._questions = earlier._questions

    def _shared(self, home: HomeRun, request: Request) -> dict[str, Any]:
        share = self.sharing.share or Share.PRIVATE
        has_sent_model = any(result.role is None for result in self._results)
        if request.final and has_sent_model:
            home.finish()
        if share is Share.INSTANCES:
            digest = sha256(to_bytes(home.digests)).hexdigest()[:16]
            instances = {} if digest == request.held else self._instances
            return {"digest": digest, "instances": instances, "results": tuple(self._results)}
        if share is Share.NOTHING or not (has_sent_model and request.party == GLOBAL):
            return {}
        if request.final:
            return {"summary": self._summary(home, request, share)}
        if home.is_young:  # A summary that cannot be made must show now, and not after the training.
            ReleasePlanner(read_run(home.path), self.name, self._policy(share))
        return {}

    def _policy(self, share: Share) -> Policy:
        amounts = self.sharing if share is Share.PRIVATE else Sharing()
        return Policy(share is Share.EXACT, amounts.epsilon, amounts.budget, **self._questions)

    def _summary(self, home: HomeRun, request: Request, share: Share) -> bytes:
        """Release once for each job. To ask again gives the same bytes, whatever model comes with it."""
        kept = home.path.with_name(f"{request.training}-{request.job}-{share}.counts")
        if kept.exists():
            return kept.read_bytes()
        try:
            released = release(read_run(home.path), self.name, self._policy(share), repeat=False)
        except BudgetSpent as error:
            self.problem = Problem.BUDGET
            logger.warning("%s", error)
            return b""
        with atomic_write(kept) as scratch:
            scratch.write_bytes(released.content)
        kept.with_suffix(".txt").write_text(released.statement(), "utf-8")
        logger.info("%s\nA copy is %s", released.statement(), kept)
        return released.content
