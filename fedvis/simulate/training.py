"""The one training loop, and scoring. Both may run on several threads at once."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from threading import Event
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from fedvis.errors import FedvisError
from fedvis.progress import Cancelled
from fedvis.simulate.model import Model
from fedvis.simulate.networks import Dropout
from fedvis.simulate.settings import Settings
from fedvis.simulate.tasks.task import Rows

if TYPE_CHECKING:
    from fedvis.simulate.privacy import RecordPrivacy

_SCORED_AT_ONCE = 512  # keeps a convolution's activations in the processor's cache


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise FedvisError("--device cuda: PyTorch finds no GPU here. Use --device cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


class Trainer:
    """Trains and scores models of one network. It keeps no weights but those it began with."""

    def __init__(self, network: nn.Sequential, settings: Settings) -> None:
        self.network = network
        self.settings = settings
        self.device = choose_device(settings.device)
        self.stop = Event()  # set it to end the work on all threads
        self._shapes = {name: tensor.shape for name, tensor in network.named_parameters()}
        self._names = list(network.state_dict())
        self._mask: Tensor | None = None
        self.initial = self._read(network)

    def train(
        self,
        start: Model,
        rows: Rows,
        rng: np.random.Generator,
        passes: int = 1,
        *,
        pull: float = 0,
        temperature: float = 1,
        privacy: "RecordPrivacy | None" = None,
    ) -> tuple[Model, float]:
        """Make `passes` over `rows` with a new optimiser, and give the model and its mean training loss.

        `pull` is FedProx's mu. A `temperature` above 1 distils: the labels are then softened probabilities.
        """
        network = self._load(start).train()
        generator = torch.Generator(self.device).manual_seed(int(rng.integers(2**63)))
        for layer in network.modules():
            if isinstance(layer, Dropout):
                layer.generator = generator
        if (mask := self._mask) is not None:
            network.get_submodule("dense1").register_forward_pre_hook(lambda _, inputs: inputs[0] * mask)
        kind = torch.optim.Adam if self.settings.network == "nyu" else torch.optim.SGD
        optimiser = kind(network.parameters(), lr=self.settings.rate, fused=True)
        if pull:
            _pull_back(optimiser, list(network.parameters()), pull)
        step = privacy.stepper(network, optimiser, generator) if privacy else partial(_step, optimiser)
        batches = privacy.batches if privacy else self._batches
        inputs = torch.from_numpy(rows.inputs).to(self.device)
        targets = torch.from_numpy(rows.labels).to(self.device)
        total, seen = torch.zeros((), device=self.device), 0
        for _ in range(passes):
            for positions in batches(len(rows), rng):
                self._heed_stop()
                batch = torch.from_numpy(positions).to(self.device)
                logits = _by_class(network(inputs.index_select(0, batch)))
                losses = _losses(logits, targets[batch], temperature)
                step(losses)
                total += losses.detach().sum()
                seen += len(positions)
        return self._read(network), total.item() / seen if seen else math.nan

    @contextmanager
    def masking(self, mask: NDArray[np.bool_]) -> Iterator[None]:
        """Train with the first dense layer's inputs set to zero outside `mask`."""
        self._mask = torch.from_numpy(mask).to(self.device)
        yield
        self._mask = None

    def dense_inputs(self, inputs: NDArray) -> NDArray[np.float32]:
        """What the first layer of a dense network sees."""
        front = self.network[: list(self.network).index(self.network.get_submodule("dense1"))]
        return front(torch.from_numpy(inputs)).numpy()

    def scores(self, model: Model, inputs: NDArray) -> NDArray[np.float64]:
        """The probability of each class, (rows, classes). In single precision, sure ones would tie at 1."""
        return self.logits(model, inputs).double().softmax(dim=1).numpy()

    def soft_labels(self, model: Model, inputs: NDArray, temperature: float = 1) -> NDArray[np.float32]:
        """The scores as another model is trained on them."""
        return (self.logits(model, inputs) / temperature).softmax(dim=1).numpy()

    def loss(self, model: Model, rows: Rows) -> float:
        return functional.cross_entropy(self.logits(model, rows.inputs), torch.from_numpy(rows.labels)).item()

    @torch.no_grad()
    def logits(self, model: Model, inputs: NDArray) -> Tensor:
        network, parts = self._load(model).eval(), []
        for chunk in torch.from_numpy(inputs).to(self.device).split(_SCORED_AT_ONCE):
            self._heed_stop()
            parts.append(network(chunk))
        return _by_class(torch.cat(parts)).cpu()

    def tensors(self, model: Model) -> dict[str, NDArray]:
        """The model as a state dict. The arrays share its memory."""
        ends = np.cumsum([shape.numel() for shape in self._shapes.values()])
        pieces = zip(self._shapes.items(), np.split(model.parameters, ends[:-1]), strict=True)
        named = {name: piece.reshape(shape) for (name, shape), piece in pieces} | dict(model.buffers)
        return {name: named[name] for name in self._names}

    def _load(self, model: Model) -> nn.Sequential:
        network = copy.deepcopy(self.network)
        state = {name: torch.from_numpy(array) for name, array in self.tensors(model).items()}
        network.load_state_dict(state)
        return network.to(self.device)

    def _read(self, network: nn.Sequential) -> Model:
        state = {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}
        parameters = np.concatenate([state.pop(name).ravel() for name in self._shapes])
        return Model(parameters, {name: buffer.copy() for name, buffer in state.items()})

    def _batches(self, count: int, rng: np.random.Generator) -> Iterator[NDArray[np.int64]]:
        order, size = rng.permutation(count), self.settings.batch
        # Even batches: a last one of two or three rows would end every pass on a wild step.
        yield from np.array_split(order, -(-count // size))

    def _heed_stop(self) -> None:
        if self.stop.is_set():
            raise Cancelled


def _step(optimiser: torch.optim.Optimizer, losses: Tensor) -> None:
    optimiser.zero_grad()
    losses.mean().backward()
    optimiser.step()


def _losses(logits: Tensor, targets: Tensor, temperature: float) -> Tensor:
    """Each row's cross-entropy. A temperature's square keeps the gradients at their usual size."""
    if temperature == 1:
        return functional.cross_entropy(logits, targets, reduction="none")
    return functional.cross_entropy(logits / temperature, targets, reduction="none") * temperature**2


def _by_class(logits: Tensor) -> Tensor:
    """One logit z says the same as the two logits (0, z)."""
    return functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits


def _pull_back(optimiser: torch.optim.Optimizer, parameters: list[nn.Parameter], mu: float) -> None:
    """Add the gradient of mu/2 |w - start|^2 before each step. It holds no data, so it needs no clipping."""
    anchors = [parameter.detach().clone() for parameter in parameters]

    def add_pull(*_: object) -> None:
        for parameter, anchor in zip(parameters, anchors, strict=True):
            assert parameter.grad is not None
            parameter.grad.add_(parameter.detach() - anchor, alpha=mu)

    optimiser.register_step_pre_hook(add_pull)
