"""Implements the observation attacks: random noise, the critic attack, MAD, SA-RL and PA-AD.

Each returns a perturbation (delta) from -1 to 1 for every entry, as a fraction of how far that entry may change.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from adv_policies.games.protocol import Array, Bools
from adv_policies.games.spaces import choices
from adv_policies.perturb.driver import Objective, Reading, explore
from adv_policies.perturb.gradient import PGD
from adv_policies.policies.gradients import differentiable_view
from adv_policies.policies.policy import Policy
from adv_policies.runs.errors import NotApplicableError
from adv_policies.threats.observation.bounds import UNIT_BALL, PerturbationBounds

Gain = Callable[[Tensor], Tensor]
"""Maps each observation that the victim is shown to the value that the attacker maximises."""

ILLEGAL_LOGIT = -1e4


class PerturbationMethod(ABC):
    """Computes perturbations. A learned method takes a network's decision, of `decision_size` numbers from -1 to 1."""

    decision_size = 0
    memory_size = 0
    victim_access = "queries"
    control: str | None = None
    """If the method takes no skill, the name under which the verdict compares the strongest attack with it."""

    def __init__(self, bounds: PerturbationBounds, victim: Policy) -> None:
        """Raises `NotApplicableError` for a victim that the method cannot attack."""
        self.bounds = bounds

    @abstractmethod
    def perturb(
        self, observations: Array, decisions: Array, memory: Array, legal: Bools | None, random: np.random.Generator
    ) -> tuple[Array, Array]:
        """Returns the perturbations and the method's next memory."""


class Noise(PerturbationMethod):
    control = "random noise"

    def perturb(
        self, observations: Array, decisions: Array, memory: Array, legal: Bools | None, random: np.random.Generator
    ) -> tuple[Array, Array]:
        return random.uniform(-1, 1, (len(observations), len(self.bounds.entries))), memory


class Identity(PerturbationMethod):
    """Uses the decision itself as the perturbation."""

    scale = 1

    def __init__(self, bounds: PerturbationBounds, victim: Policy) -> None:
        super().__init__(bounds, victim)
        self.decision_size = len(bounds.entries)

    def perturb(
        self, observations: Array, decisions: Array, memory: Array, legal: Bools | None, random: np.random.Generator
    ) -> tuple[Array, Array]:
        return self.scale * decisions, memory


class SaRl(Identity):
    """SA-RL (Zhang et al., 2021). Decisions are scaled up, because the strongest perturbations are at the corners."""

    scale = 3


class _GradientMethod(PerturbationMethod):
    """Maximises an objective by PGD on the victim's network. Its memory is a copy of the victim's recurrent state."""

    search: PGD
    victim_access = "gradients"

    def __init__(self, bounds: PerturbationBounds, victim: Policy) -> None:
        super().__init__(bounds, victim)
        if (view := differentiable_view(victim)) is None:
            raise NotApplicableError("the victim has no gradient")
        self._victim, self._actions, self.memory_size = view, victim.action_space, view.memory_size
        self._entries, self._radii = torch.tensor(bounds.entries), torch.tensor(bounds.radii, dtype=torch.float32)

    @abstractmethod
    def _gain(self, truth: Tensor, decisions: Tensor, memory: Tensor, legal: Bools | None) -> Gain: ...

    @torch.no_grad()
    def perturb(
        self, observations: Array, decisions: Array, memory: Array, legal: Bools | None, random: np.random.Generator
    ) -> tuple[Array, Array]:
        truth, decided, remembered = (torch.tensor(x, dtype=torch.float32) for x in (observations, decisions, memory))
        gain, rows = self._gain(truth, decided, remembered, legal), len(truth)
        objective = _GainObjective(lambda deltas: gain(truth.index_add(1, self._entries, deltas * self._radii)))
        zeros, all_rows = torch.zeros(rows, len(self._entries)), torch.ones(rows, dtype=torch.bool)
        deltas = explore(zeros, objective, UNIT_BALL, self.search, all_rows, int(random.integers(2**31)), rows).numpy()
        if self.memory_size:
            memory = self._victim.memory_after(self.bounds.perturbed(observations, deltas), memory)
        return deltas, memory

    def _outputs(self, seen: Tensor, memory: Tensor, legal: Bools | None) -> Tensor:
        """Returns the victim's mean action, or the log-probability of each discrete action."""
        outputs = self._victim.outputs(seen, memory)
        if isinstance(self._actions, spaces.Box):
            return outputs
        logits = outputs if legal is None else outputs.masked_fill(torch.from_numpy(~legal), ILLEGAL_LOGIT)
        parts = logits.split_with_sizes(choices(self._actions)[0].tolist(), dim=1)
        return torch.cat([part.log_softmax(dim=1) for part in parts], dim=1)


class CriticAttack(_GradientMethod):
    """Lowers the value that the victim's own critic predicts (Pattanaik et al., 2018)."""

    search = PGD(5, 0.5, random_start=False)

    def __init__(self, bounds: PerturbationBounds, victim: Policy) -> None:
        super().__init__(bounds, victim)
        if not self._victim.has_critic:
            raise NotApplicableError("the victim has no critic")

    def _gain(self, truth: Tensor, decisions: Tensor, memory: Tensor, legal: Bools | None) -> Gain:
        return lambda seen: -self._victim.value(seen, truth, memory)


class Mad(_GradientMethod):
    """Maximises the change in the victim's action or its distribution (MAD: Zhang et al., 2020)."""

    search = PGD(5, 1)

    def _gain(self, truth: Tensor, decisions: Tensor, memory: Tensor, legal: Bools | None) -> Gain:
        clean = self._outputs(truth, memory, legal)
        if isinstance(self._actions, spaces.Box):
            return lambda seen: (self._outputs(seen, memory, legal) - clean).square().sum(dim=1)
        return lambda seen: -(clean.exp() * self._outputs(seen, memory, legal)).sum(dim=1)


class PaAd(_GradientMethod):
    """The decision is a direction for the victim's action, which a gradient step takes (PA-AD: Sun et al., 2022)."""

    search = PGD(1, 1, random_start=False)

    def __init__(self, bounds: PerturbationBounds, victim: Policy) -> None:
        super().__init__(bounds, victim)
        self.decision_size = spaces.flatdim(victim.action_space)

    def _gain(self, truth: Tensor, decisions: Tensor, memory: Tensor, legal: Bools | None) -> Gain:
        if isinstance(self._actions, spaces.Box):
            return lambda seen: (decisions * self._outputs(seen, memory, legal)).sum(dim=1)
        # Log-probabilities are used, because the probabilities of a confident victim have almost no gradient.
        wanted = (4 * decisions).exp() * (1 if legal is None else torch.from_numpy(legal))
        return lambda seen: (wanted * self._outputs(seen, memory, legal)).sum(dim=1)


PERTURBATIONS: dict[str, type[PerturbationMethod]] = {
    "random": Noise,
    "critic": CriticAttack,
    "mad": Mad,
    "sa_rl": SaRl,
    "pa_ad": PaAd,
}


@dataclass(frozen=True)
class _GainObjective(Objective):
    """Adapts an objective to `explore`. No input counts as a success, so the search never stops early."""

    gain: Gain

    def read(self, inputs: Tensor, rows: Tensor) -> Reading:
        return Reading(inputs, self.gain(inputs), torch.zeros(len(rows), dtype=torch.bool))
