"""The papers' networks. Each takes a task's raw inputs, so that the recorded model does too."""

import math
from collections import OrderedDict
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedvis.simulate.settings import Settings
from fedvis.simulate.tasks.task import Scaling, Task

CHARACTERS = 41  # padding, a-z0-9-_. and "other"
_HIDDEN = {"nn-1": (512,), "nn-2": (512, 256), "nn-3": (512, 256, 128)}
Layers = list[tuple[str, nn.Module]]


class Dropout(nn.Module):
    """Dropout on a stream of its own, so that parties can train side by side and still repeat."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share
        self.generator: torch.Generator | None = None

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        chance = torch.rand(x.shape, generator=self.generator, device=x.device)
        return x * chance.ge_(self.share).div_(1 - self.share)


class Pixels(nn.Module):
    """Bytes to the range 0 to 1."""

    def forward(self, x: Tensor) -> Tensor:
        return x.float() * (1 / 255)


class Planes(nn.Module):
    """(n, height, width[, 3]) in 0 to 1, to (n, channels, height, width) in -2 to 2."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels

    def forward(self, x: Tensor) -> Tensor:
        return (x * 4 - 2).reshape(*x.shape[:3], self.channels).permute(0, 3, 1, 2)


class Scaled(nn.Module):
    """Applies a `Scaling`. Its constants are no part of the weights."""

    def __init__(self, scaling: Scaling) -> None:
        super().__init__()
        self.scaling = scaling
        for name, values in vars(scaling).items():
            self.register_buffer(name, torch.from_numpy(values), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        numbers, logged, mean, spread, coded, codes = self.buffers()
        values = x[:, numbers]
        values = torch.where(logged, values.clamp(min=0).log1p(), values)
        return torch.cat([(values - mean) / spread, x[:, coded] == codes], dim=1)


class ChannelsFirst(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.transpose(1, 2)


class TextConv(nn.Conv1d):
    """A convolution that keeps the length. As a flat 2-D one it keeps channels together, which is quicker."""

    @property
    def margins(self) -> tuple[int, int]:
        return (self.kernel_size[0] - 1) // 2, self.kernel_size[0] // 2

    def forward(self, x: Tensor) -> Tensor:
        flat = functional.pad(x.transpose(1, 2), (0, 0, *self.margins)).unsqueeze(1).permute(0, 3, 1, 2)
        return functional.conv2d(flat, self.weight.unsqueeze(2), self.bias).squeeze(2)


class Residual(nn.Module):
    """He et al.'s basic block, with a projection where the shape changes."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.body = nn.Sequential(*_normed(before, after, 3, stride), nn.ReLU(), *_normed(after, after, 3, 1))
        self.shortcut = nn.Sequential(*(_normed(before, after, 1, stride) if stride > 1 else ()))

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.body(x) + self.shortcut(x))


def build_network(task: Task, settings: Settings, seed: int) -> nn.Sequential:
    """A freshly drawn network that gives logits: one for the DGA network, else one for each class."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return nn.Sequential(OrderedDict(_layers(task, settings)))


def _layers(task: Task, settings: Settings) -> Layers:
    shape, classes = task.split.evaluation.inputs.shape[1:], len(task.classes)
    if settings.network == "nyu":
        return nyu(settings.width, shape[0])
    if settings.network in ("convnet", "resnet20"):
        channels = shape[2] if len(shape) == 3 else 1
        body = _convnet if settings.network == "convnet" else _resnet20
        return [("pixels", Pixels()), ("planes", Planes(channels)), *body(channels, shape, classes)]
    if task.scaling:
        front: Layers = [("scaled", Scaled(task.scaling))]
        inputs = len(task.scaling.numbers) + len(task.scaling.codes)
    else:
        front, inputs = [("pixels", Pixels()), ("flatten", nn.Flatten())], math.prod(shape)
    if settings.network == "small":
        return front + _dense(inputs, (settings.width,), classes, dropout=0)
    return front + _dense(inputs, _HIDDEN[settings.network], classes, dropout=0.2)


def nyu(width: int, length: int, characters: int = CHARACTERS) -> Layers:
    """Yu et al.'s character CNN. Below 32 filters the dense layer narrows too."""
    return [
        ("embedding", nn.Embedding(characters, width)),
        ("channels", ChannelsFirst()),
        ("conv1", TextConv(width, width, 3)),
        *_pooled(1, nn.MaxPool1d(2, ceil_mode=True)),
        ("conv2", TextConv(width, width, 2)),
        *_pooled(2, nn.MaxPool1d(2, ceil_mode=True)),
        ("flatten", nn.Flatten()),
        *_dense(width * -(-length // 4), (min(64, 2 * width),), 1, dropout=0.5),
    ]


def _convnet(channels: int, size: tuple[int, ...], classes: int) -> Layers:
    layers: Layers = []
    for number, (before, after) in enumerate(pairwise((channels, 32, 64, 64)), 1):
        layers.append((f"conv{number}", nn.Conv2d(before, after, 3, padding=1)))
        layers += _pooled(number, nn.MaxPool2d(2))
    inputs = 64 * (size[0] // 8) * (size[1] // 8)
    return [*layers, ("flatten", nn.Flatten()), *_dense(inputs, (64,), classes, dropout=0)]


def _resnet20(channels: int, size: tuple[int, ...], classes: int) -> Layers:
    widths = pairwise((16, 16, 16, 16, 32, 32, 32, 64, 64, 64))
    return [
        ("stem", nn.Sequential(*_normed(channels, 16, 3, 1), nn.ReLU())),
        *((f"block{number}", Residual(*pair)) for number, pair in enumerate(widths, 1)),
        ("pool", nn.AdaptiveAvgPool2d(1)),
        ("flatten", nn.Flatten()),
        ("output", nn.Linear(64, classes)),
    ]


def _pooled(number: int, pool: nn.Module) -> Layers:
    """Taking the maximum before the ReLU gives the same values for less work."""
    return [(f"pool{number}", pool), (f"pool{number}_relu", nn.ReLU())]


def _normed(before: int, after: int, kernel: int, stride: int) -> tuple[nn.Module, nn.Module]:
    return nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(after)


def _dense(inputs: int, hidden: tuple[int, ...], outputs: int, dropout: float) -> Layers:
    layers: Layers = []
    for number, (before, after) in enumerate(pairwise((inputs, *hidden)), 1):
        layers += [(f"dense{number}", nn.Linear(before, after)), (f"dense{number}_relu", nn.ReLU())]
        if dropout and number == 1:
            layers.append(("dropout", Dropout(dropout)))
    return [*layers, ("output", nn.Linear(hidden[-1], outputs))]
