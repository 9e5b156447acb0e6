"""Differential privacy for one record or one party, accounted by Opacus in RDP, and a test of leakage.

Opacus takes seconds to import, so only a private run loads it.
"""

import logging
import warnings
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedvis.errors import FedvisError
from fedvis.simulate.model import Update
from fedvis.simulate.networks import TextConv
from fedvis.simulate.settings import Settings

# Opacus's usual orders end at 63, which cannot certify an epsilon below about 0.1.
_ORDERS = [1 + tenths / 10 for tenths in range(1, 100)] + list(range(12, 64)) + [128, 256, 512, 1024]


class Budget:
    """One party's account for the whole run. The noise is fitted to all the steps that it may take."""

    def __init__(self, settings: Settings, rate: float, steps: int) -> None:
        _load_opacus()
        self.clip, self.delta, self.rate = settings.clip, settings.delta, rate
        self.noise = noise_multiplier(settings.epsilon, self.delta, rate, steps)
        self.steps = 0

    @property
    def epsilon(self) -> float:
        return epsilon_spent(self.noise, self.rate, self.steps, self.delta)


class RecordPrivacy(Budget):
    """DP-SGD: Poisson batches, each example's gradient clipped, noise on their sum."""

    def __init__(self, settings: Settings, rows: int) -> None:
        self.steps_a_pass = -(-rows // settings.batch)
        self.expected_batch = rows / self.steps_a_pass
        steps = self.steps_a_pass * settings.passes * settings.epochs
        super().__init__(settings, 1 / self.steps_a_pass, steps)

    def batches(self, count: int, rng: np.random.Generator) -> Iterator[NDArray[np.int64]]:
        for _ in range(self.steps_a_pass):
            yield np.flatnonzero(rng.random(count) < self.rate)

    def stepper(
        self, network: nn.Module, optimiser: torch.optim.Optimizer, generator: torch.Generator
    ) -> Callable[[Tensor], None]:
        """A function from each example's loss to one private step."""
        from opacus.grad_sample import GradSampleModuleFastGradientClipping, register_grad_sampler
        from opacus.optimizers import DPOptimizerFastGradientClipping
        from opacus.utils.fast_gradient_clipping_utils import DPTensorFastGradientClipping

        register_grad_sampler(TextConv)(_text_conv_gradients)
        # Opacus hooks the first layer too, whose inputs need no gradient.
        warnings.filterwarnings("ignore", "Full backward hook is firing")
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d):  # On a channels-last input, Opacus's gradient norms are wrong.
                layer.register_forward_pre_hook(_channels_first)
            if isinstance(layer, nn.Embedding):
                layer.register_forward_pre_hook(lambda _, x: x[0].long())
        # Its shortcut to the norms fails on an embedding when a Poisson batch is empty.
        shortcut = not any(isinstance(layer, nn.Embedding) for layer in network.modules())
        hooked = GradSampleModuleFastGradientClipping(
            network, max_grad_norm=self.clip, use_ghost_clipping=shortcut, strict=False
        )
        private = DPOptimizerFastGradientClipping(
            optimiser,
            noise_multiplier=self.noise,
            max_grad_norm=self.clip,
            expected_batch_size=self.expected_batch,
            generator=generator,
        )

        def step(losses: Tensor) -> None:
            private.zero_grad(set_to_none=True)
            DPTensorFastGradientClipping(hooked, private, losses).backward()
            private.step()
            self.steps += 1

        return step


def _channels_first(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0].clone(memory_format=torch.contiguous_format)


def _text_conv_gradients(
    layer: TextConv, inputs: list[Tensor], slopes: Tensor
) -> dict[Tensor | None, Tensor]:
    """Each example's gradients, which Opacus knows only for PyTorch's own layers."""
    windows = nn.functional.pad(inputs[0], layer.margins).unfold(2, layer.kernel_size[0], 1)
    return {layer.weight: torch.einsum("nol,nilk->noik", slopes, windows), layer.bias: slopes.sum(dim=2)}


class PartyPrivacy(Budget):
    """Hides a whole party from a server that it does not trust."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, 1, settings.epochs)

    def release(self, update: Update, rng: np.random.Generator) -> Update:
        """The update clipped, with noise for twice the clip: two clipped updates can differ by that much."""
        self.steps += 1
        norm = float(np.linalg.norm(update))
        clipped = update * (self.clip / max(norm, self.clip)) if np.isfinite(norm) else np.zeros_like(update)
        return clipped + rng.normal(0, 2 * self.noise * self.clip, len(update))


def _load_opacus() -> None:
    """It calls `logging.basicConfig`, after which the user's own call would do nothing."""
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        import opacus  # noqa: F401
    finally:
        logging.root.removeHandler(placeholder)


@cache
def noise_multiplier(epsilon: float, delta: float, rate: float, steps: int) -> float:
    from opacus.accountants.utils import get_noise_multiplier

    warnings.filterwarnings("ignore", "Optimal order is the")  # The bound is then loose, but it holds.
    try:
        return get_noise_multiplier(
            target_epsilon=epsilon,
            target_delta=delta,
            sample_rate=rate,
            steps=steps,
            accountant="rdp",
            epsilon_tolerance=epsilon / 500,
            alphas=_ORDERS,
        )
    except ValueError:
        raise FedvisError(f"No amount of noise reaches --epsilon {epsilon} at --delta {delta}.") from None


def epsilon_spent(noise: float, rate: float, steps: int, delta: float) -> float:
    from opacus.accountants.analysis.rdp import get_privacy_spent

    if not steps:
        return 0.0
    epsilon, _ = get_privacy_spent(orders=_ORDERS, rdp=_step_cost(noise, rate) * steps, delta=delta)
    return max(float(epsilon), 0.0)  # At a large delta, Opacus's bound falls below zero.


@cache
def _step_cost(noise: float, rate: float) -> NDArray[np.float64]:
    from opacus.accountants.analysis.rdp import compute_rdp

    return compute_rdp(q=rate, noise_multiplier=noise, steps=1, orders=_ORDERS)


def membership_auc(
    inside: NDArray, inside_labels: NDArray, outside: NDArray, outside_labels: NDArray
) -> float:
    """How well a low loss tells training rows from held-out ones (Yeom et al. 2018); 0.5 is no leak.

    The arguments are scores (rows, classes) and labels. Held-out rows are weighted to the same class mix.
    """
    from sklearn.metrics import roc_auc_score

    held = np.bincount(inside_labels, minlength=inside.shape[1])
    unseen = np.bincount(outside_labels, minlength=inside.shape[1])
    weights = np.concatenate([unseen[inside_labels] > 0, held[outside_labels] / unseen[outside_labels]])
    labels = np.concatenate([inside_labels, outside_labels])
    rightness = np.concatenate([inside, outside])[np.arange(len(labels)), labels]
    if not weights.any() or np.isnan(rightness).any():
        return float("nan")
    return float(roc_auc_score(np.arange(len(labels)) < len(inside), rightness, sample_weight=weights))
