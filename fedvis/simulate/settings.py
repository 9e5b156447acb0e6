"""The simulator's settings: their limits, their defaults by task and scheme, and their conflicts."""

# ruff: noqa: RUF009
import math
import operator
from collections.abc import Iterator
from dataclasses import Field, dataclass, field, fields
from inspect import cleandoc, formatannotation
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from fedvis.errors import FedvisError

TaskName = Literal[
    "dga", "mnist", "fashion-mnist", "cifar10", "nsl-kdd", "iris", "digits", "diabetes", "route-leaks",
]  # fmt: skip
SchemeName = Literal[
    "fedavg", "fedprox", "after-convergence", "ensemble", "teacher-student",
    "cafaml", "kdpfedavg", "adapcomfl", "fl-rld",
]  # fmt: skip
Partition = Literal["sites", "iid", "dirichlet", "shards", "one-class", "two-mixes"]
Network = Literal["nyu", "nn-1", "nn-2", "nn-3", "small", "convnet", "resnet20"]
Aggregation = Literal["mean", "median", "trimmed-mean", "krum"]
AttackName = Literal[
    "none", "label-flip", "targeted-flip", "sign-flip", "scaling", "noise", "free-rider", "replay",
    "backdoor", "alie", "min-max", "min-sum", "mimic",
]  # fmt: skip
Topology = Literal["ring", "star", "full", "random-30", "random-60", "random-90"]

RECONSTRUCTED = ("cafaml", "kdpfedavg", "adapcomfl", "fl-rld")
COLLUDING = ("alie", "min-max", "min-sum", "mimic")  # These are made from the honest parties' updates.
_AVERAGING = ("fedavg", "fedprox", "fl-rld")
_ATTACKS = get_args(AttackName)[1:]
_DENSE = ("nn-1", "nn-2", "nn-3", "small")
_IMAGES = ("mnist", "fashion-mnist", "cifar10", "digits")
_NETWORKS = {"dga": ("nyu",)} | dict.fromkeys(_IMAGES, (*_DENSE, "convnet", "resnet20"))  # Others are dense.
_SITES = {"dga": 4, "route-leaks": 5}
_LIMITS = (
    ("least", "at least", operator.ge),
    ("most", "at most", operator.le),
    ("above", "above", operator.gt),
    ("below", "below", operator.lt),
)

# A later table wins: the general defaults, then the task's, then the scheme's.
_DEFAULTS = {
    "epochs": 10, "parties": 10, "partition": "one-class", "network": "nn-1",
    "rate": 0.1, "batch": 64, "pretraining": 0, "width": 64,
}  # fmt: skip
_TASK_DEFAULTS: dict[str, dict[str, Any]] = {
    "dga": {
        "parties": 4, "partition": "sites", "network": "nyu", "width": 32,
        "rate": 0.001, "batch": 128, "pretraining": 1,
    },
    "cifar10": {"partition": "dirichlet", "network": "convnet", "rate": 0.05, "batch": 32},
    "iris": {"epochs": 30, "parties": 3, "partition": "iid", "network": "small", "width": 8, "batch": 8},
    "digits": {"parties": 5, "partition": "iid", "network": "small", "width": 32, "batch": 16},
    "diabetes": {
        "epochs": 20, "parties": 4, "partition": "dirichlet", "alpha": 1.0, "network": "small", "width": 16,
        "rate": 0.02, "batch": 16,
    },
    "route-leaks": {
        "epochs": 60, "parties": 5, "partition": "sites", "network": "small", "width": 128, "rate": 0.3,
    },
}  # fmt: skip
_SCHEME_DEFAULTS: dict[str, dict[str, Any]] = {  # for the tasks that have no sites or network of their own
    "cafaml": {"epochs": 15, "parties": 20, "partition": "two-mixes", "network": "small"},
    "kdpfedavg": {"epochs": 15, "parties": 36, "partition": "dirichlet", "network": "small"},
    "adapcomfl": {"epochs": 15, "parties": 7, "partition": "iid", "network": "small"},
}
# option: (the option that it depends on, the values that give it a meaning, its default there)
_DEPENDENT: dict[str, tuple[str, tuple[str, ...], Any]] = {
    "alpha": ("partition", ("dirichlet",), 0.3),
    "width": ("network", ("nyu", "small"), None),
    "participation": ("scheme", (*_AVERAGING, "adapcomfl"), 1.0),
    "aggregation": ("scheme", (*_AVERAGING, "after-convergence"), "mean"),
    "tolerate": ("aggregation", ("trimmed-mean", "krum"), 1),
    "mu": ("scheme", ("fedprox",), 0.01),
    "vote": ("scheme", ("ensemble", "teacher-student"), False),
    "epsilon": ("privacy", ("record", "party"), 1.0),
    "delta": ("privacy", ("record", "party"), 1e-5),
    "clip": ("privacy", ("record", "party"), 1.0),
    "attackers": ("attack", _ATTACKS, 1),
    "source": ("attack", ("targeted-flip",), None),
    "target": ("attack", ("targeted-flip", "backdoor"), None),
    "boost": ("attack", ("backdoor",), False),
    "jitter": ("attack", COLLUDING, 0.0),
    "groups": ("scheme", ("cafaml",), 4),
    "key_share": ("scheme", ("cafaml",), 0.5),
    "servers": ("scheme", ("kdpfedavg",), 9),
    "topology": ("scheme", ("kdpfedavg",), "ring"),
    "sketch_rows": ("scheme", ("adapcomfl",), None),
    "experiment": ("task", ("route-leaks",), 4),
}


def _option(text: str, default: Any = None, **limits: float) -> Any:
    """Declare a field with its help text and its limits, which are named as in `_LIMITS`."""
    return field(default=default, metadata={"help": text, **limits})


@dataclass(frozen=True)
class Settings:
    """The configuration of one simulated federation. Each field is also an option of `fedvis simulate`.

    A field that is left at None gets the default of the task and scheme, or stays None if it does not apply.
    A value that is out of range, or that would have no effect, raises `FedvisError`.
    """

    task: TaskName = field(metadata={"help": "The data set to train on."})
    scheme: SchemeName = _option("How the parties share what they learn.", "fedavg")
    data: Path | None = _option("Your copy of the task's data: a file or a folder.")
    epochs: int = _option("Rounds of the federation.", least=1, most=10_000)
    seed: int = _option("Decides the split, the start and all training.", 0, least=0)

    parties: int = _option("How many parties train.", least=1, most=1_000)
    rows: int | None = _option("Training rows for each party, on average.", least=2)
    instances: int | None = _option("The most evaluation rows to record.", least=1)
    partition: Partition = _option("How rows are partitioned among the parties.")
    alpha: float = _option("Dirichlet concentration; smaller is more uneven (mostly 0.3).", above=0)
    participation: float = _option("The share of parties drawn for each epoch (1).", above=0, most=1)
    passes: int = _option("Local epochs: a party's passes over its rows in one round.", 1, least=1)
    pretraining: int = _option("Passes over separate rows before epoch 1.", least=0)
    standalone: bool = _option("Add a model for each party, trained on its rows alone.", False)
    pooled: bool = _option("Add a model trained on all parties' rows together.", False)

    network: Network = _option("The architecture.")
    width: int = _option("Filters of nyu, or hidden units of small.", least=1, most=4_096)
    rate: float = _option("The learning rate.", above=0, most=100)
    batch: int = _option("Rows in one training step.", least=1)

    aggregation: Aggregation = _option("How updates are combined (mean).")
    tolerate: int = _option("Attackers that trimmed-mean and krum allow for (1).", least=0)
    mu: float = _option("The weight of fedprox's proximal term (0.01).", least=0)
    vote: bool = _option("Combine an ensemble by majority, not by mean score.")

    privacy: Literal["none", "record", "party"] = _option("What differential privacy protects.", "none")
    epsilon: float = _option("Each party's privacy budget for the whole run (1).", above=0, most=1_000)
    delta: float = _option("The delta that goes with epsilon (1e-5).", above=0, below=1)
    clip: float = _option("The largest norm of a private gradient or update (1).", above=0)
    membership: bool = _option("Measure leakage with a membership test; privacy implies it.", False)

    attack: AttackName = _option("What the attackers do.", "none")
    attackers: int = _option("How many parties attack; the seed picks them (1).", least=0)
    source: str | None = _option("The class or family that a targeted flip relabels (the last class).")
    target: str | None = _option("The class that a targeted flip or backdoor aims at (the first).")
    boost: bool = _option("Scale a backdoor's update so that it survives averaging.")
    jitter: float = _option(
        "Each colluder's own noise, as a share of its update's norm (0).", least=0, most=10
    )

    groups: int = _option("Groups of parties in cafaml (4, or fewer to fit).", least=1)
    key_share: float = _option("The share of inputs that cafaml's mask keeps (0.5).", above=0, most=1)
    servers: int = _option("Servers in kdpfedavg (9, or fewer to fit).", least=1)
    topology: Topology = _option("Links between kdpfedavg's servers (ring).")
    sketch_rows: int | None = _option("Fix adapcomfl's sketch, whatever the bandwidth.", least=1, most=100)
    experiment: int = _option("Which of the four route-leaks set-ups to use (4).", least=1, most=4)

    weights: bool = _option("Record every model's weights.", True)
    compact: bool = _option("Record the weights with a loss, in about a tenth of the room.", False)
    device: Literal["auto", "cpu", "cuda"] = _option("Where to train; auto prefers a GPU.", "auto")
    threads: int | None = _option("Parties to train at once (one for each core).", least=1)

    def __post_init__(self) -> None:
        self._check_values()
        self._fill_defaults()
        if conflict := next(self._conflicts(), None):
            raise FedvisError(conflict)

    def _check_values(self) -> None:
        for option in fields(self):
            value, name = getattr(self, option.name), _flag(option.name)
            if value is None:
                continue
            choices = get_args(option.type)
            if get_origin(option.type) is Literal and value not in choices:
                raise FedvisError(f"{name} {value} is unknown. Choose from: {', '.join(choices)}.")
            if isinstance(value, float) and not math.isfinite(value):
                raise FedvisError(f"{name} is {value}, but must be a finite number.")
            for key, words, compare in _LIMITS:
                if key in option.metadata and not compare(value, option.metadata[key]):
                    raise FedvisError(f"{name} is {value}, but must be {words} {option.metadata[key]:,}.")

    def _fill_defaults(self) -> None:
        defaults = _DEFAULTS | _TASK_DEFAULTS.get(self.task, {})
        if self.task in ("mnist", "fashion-mnist", "cifar10", "nsl-kdd"):
            defaults |= _SCHEME_DEFAULTS.get(self.scheme, {})
        if self.data is not None:
            object.__setattr__(self, "data", Path(self.data))
        for name, default in defaults.items():
            if name not in _DEPENDENT and getattr(self, name) is None:
                object.__setattr__(self, name, default)
        for name, (needs, values, default) in _DEPENDENT.items():
            applies, is_set = getattr(self, needs) in values, getattr(self, name) is not None
            if is_set and not applies:
                raise FedvisError(
                    f"{_flag(name)} has no effect without {_flag(needs)} {' or '.join(values)}."
                )
            if name in ("groups", "servers") and default > self.parties:
                defaults[name] = max(self.parties // 2, 1)
            if applies and not is_set:
                object.__setattr__(self, name, defaults.get(name, default))

    @property
    def clients_per_epoch(self) -> int:
        """How many parties take part in an epoch."""
        return max(1, round((self.participation or 1) * self.parties))

    @property
    def distils(self) -> bool:
        """Whether the scheme needs public rows."""
        return self.scheme in ("teacher-student", "kdpfedavg")

    def _conflicts(self) -> Iterator[str]:
        task, scheme, tolerate = self.task, self.scheme, self.tolerate or 0
        if self.network not in (networks := _NETWORKS.get(task, _DENSE)):
            yield f"{task} takes --network {' or '.join(networks)}."
        if self.data is not None and task in ("iris", "digits", "diabetes"):
            yield f"{task} is built in and takes no --data."
        if task == "diabetes" and (self.distils or scheme == "cafaml"):
            yield f"{scheme} needs classes, and diabetes is a regression. Choose another --scheme."
        if task == "diabetes" and (self.vote or self.attack == "targeted-flip"):
            yield f"{'--vote' if self.vote else self.attack} needs classes, and diabetes is a regression."
        if self.partition == "sites" and task not in _SITES:
            yield f"{task} has no sites. Choose another --partition."
        elif self.partition == "sites" and self.parties != _SITES[task]:
            yield f"{task} has {_SITES[task]} sites. For {self.parties} parties, choose another --partition."
        fewest = {"trimmed-mean": 2 * tolerate + 1, "krum": 2 * tolerate + 3}.get(self.aggregation, 1)
        if self.clients_per_epoch < fewest:
            rule = f"{self.aggregation} with --tolerate {tolerate}"
            yield f"{rule} needs {fewest} parties in an epoch, but has {self.clients_per_epoch}."
        if (self.attackers or 0) > self.parties:
            yield f"--attackers is {self.attackers}, but there are only {self.parties} parties."
        if self.attack in COLLUDING and scheme not in _AVERAGING:
            yield f"{self.attack} needs a round's honest updates. Use --scheme {' or '.join(_AVERAGING)}."
        elif self.attack in COLLUDING and self.parties - self.attackers < 2:
            yield f"{self.attack} needs two honest parties. Lower --attackers."
        if self.attack == "backdoor" and task not in ("dga", *_IMAGES):
            yield f"A backdoor needs images or text to put its trigger in, and {task} has neither."
        if self.privacy != "none" and self.network == "resnet20":
            why = "its batch norm mixes records and is shared without noise"
            yield f"resnet20 cannot be private: {why}. Use --network convnet."
        if self.privacy != "none" and scheme in RECONSTRUCTED:
            yield f"{scheme} has no private form. Use --scheme fedavg."
        if scheme == "cafaml" and self.network not in _DENSE:
            yield f"cafaml masks a dense network's inputs, so it takes --network {' or '.join(_DENSE)}."
        for hubs, count in (("groups", self.groups), ("servers", self.servers)):
            if count and count > self.parties:
                yield f"{self.parties} parties cannot fill {count} {hubs}."
        if scheme == "fl-rld" and not self.weights:
            yield "fl-rld's ledger signs the weights, so it needs them recorded."


def _parameter_doc(option: Field) -> str:
    choices = get_args(option.type) if get_origin(option.type) is Literal else ()
    kind = "{" + ", ".join(map(repr, choices)) + "}" if choices else formatannotation(option.type)
    return f"{option.name} : {kind}\n    {option.metadata['help']}\n"


# The options of the command and the parameters of the docstring share one text, so that they cannot differ.
Settings.__doc__ = f"{cleandoc(Settings.__doc__ or '')}\n\nParameters\n----------\n" + "".join(
    map(_parameter_doc, fields(Settings))
)


def _flag(name: str) -> str:
    return "the task" if name == "task" else "--" + name.replace("_", "-")
