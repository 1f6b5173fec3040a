"""The ways to choose a move. Those that follow the victim's gradient are objectives for `perturb`'s own search."""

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
"""From what the victim is shown to what the attacker wants more of, row for row."""

ILLEGAL = -1e4


class PerturbationMethod(ABC):
    """Turns an attacker's decision, of `decision_size` numbers from -1 to 1, into a move."""

    decision_size = 0
    memory_size = 0
    victim_access = "queries"
    control: str | None = None
    """If the method takes no skill, the name under which the verdict compares the strongest attack with it."""

    def __init__(self, bounds: PerturbationBounds, victim: Policy) -> None:
        """Raises `NotApplicableError` for a victim that it cannot attack."""
        self.bounds = bounds

    @abstractmethod
    def perturb(
        self, observations: Array, decisions: Array, memory: Array, legal: Bools | None, random: np.random.Generator
    ) -> tuple[Array, Array]:
        """The moves, and the next memory."""


class Noise(PerturbationMethod):
    control = "random noise"

    def perturb(
        self, observations: Array, decisions: Array, memory: Array, legal: Bools | None, random: np.random.Generator
    ) -> tuple[Array, Array]:
        return random.uniform(-1, 1, (len(observations), len(self.bounds.entries))), memory


class Identity(PerturbationMethod):
    """The decision is the move."""

    gain = 1

    def __init__(self, bounds: PerturbationBounds, victim: Policy) -> None:
        super().__init__(bounds, victim)
        self.decision_size = len(bounds.entries)

    def perturb(
        self, observations: Array, decisions: Array, memory: Array, legal: Bools | None, random: np.random.Generator
    ) -> tuple[Array, Array]:
        return self.gain * decisions, memory


class SaRl(Identity):
    """SA-RL (Zhang et al., 2021). The strongest moves are at the corners, which small decisions must reach."""

    gain = 3


class _GradientMethod(PerturbationMethod):
    """Its memory follows the victim's, since it knows all that the victim is shown."""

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
        truth, wishes, remembered = (torch.tensor(x, dtype=torch.float32) for x in (observations, decisions, memory))
        gain, rows = self._gain(truth, wishes, remembered, legal), len(truth)
        objective = _Harm(lambda moves: gain(truth.index_add(1, self._entries, moves * self._radii)))
        still, every = torch.zeros(rows, len(self._entries)), torch.ones(rows, dtype=torch.bool)
        moves = explore(still, objective, UNIT_BALL, self.search, every, int(random.integers(2**31)), rows).numpy()
        if self.memory_size:
            memory = self._victim.memory_after(self.bounds.moved(observations, moves), memory)
        return moves, memory

    def _play(self, seen: Tensor, memory: Tensor, legal: Bools | None) -> Tensor:
        """The mean action, or the log-probability of each choice."""
        outputs = self._victim.outputs(seen, memory)
        if isinstance(self._actions, spaces.Box):
            return outputs
        scores = outputs if legal is None else outputs.masked_fill(torch.from_numpy(~legal), ILLEGAL)
        parts = scores.split_with_sizes(choices(self._actions)[0].tolist(), dim=1)
        return torch.cat([part.log_softmax(dim=1) for part in parts], dim=1)


class CriticAttack(_GradientMethod):
    """Lowers what the victim's own critic expects (Pattanaik et al., 2018)."""

    search = PGD(5, 0.5, random_start=False)

    def __init__(self, bounds: PerturbationBounds, victim: Policy) -> None:
        super().__init__(bounds, victim)
        if not self._victim.has_critic:
            raise NotApplicableError("the victim has no critic")

    def _gain(self, truth: Tensor, decisions: Tensor, memory: Tensor, legal: Bools | None) -> Gain:
        return lambda seen: -self._victim.value(seen, truth, memory)


class Mad(_GradientMethod):
    """Moves the action, or the distribution of choices, as far as it can (MAD: Zhang et al., 2020)."""

    search = PGD(5, 1)

    def _gain(self, truth: Tensor, decisions: Tensor, memory: Tensor, legal: Bools | None) -> Gain:
        usual = self._play(truth, memory, legal)
        if isinstance(self._actions, spaces.Box):
            return lambda seen: (self._play(seen, memory, legal) - usual).square().sum(dim=1)
        return lambda seen: -(usual.exp() * self._play(seen, memory, legal)).sum(dim=1)


class PaAd(_GradientMethod):
    """The decision is a direction for the victim's action, which a gradient step takes (PA-AD: Sun et al., 2022)."""

    search = PGD(1, 1, random_start=False)

    def __init__(self, bounds: PerturbationBounds, victim: Policy) -> None:
        super().__init__(bounds, victim)
        self.decision_size = spaces.flatdim(victim.action_space)

    def _gain(self, truth: Tensor, decisions: Tensor, memory: Tensor, legal: Bools | None) -> Gain:
        if isinstance(self._actions, spaces.Box):
            return lambda seen: (decisions * self._play(seen, memory, legal)).sum(dim=1)
        # In logarithms, because the probabilities of a victim that is sure of itself have no gradient left.
        wanted = (4 * decisions).exp() * (1 if legal is None else torch.from_numpy(legal))
        return lambda seen: (wanted * self._play(seen, memory, legal)).sum(dim=1)


PERTURBATIONS: dict[str, type[PerturbationMethod]] = {
    "random": Noise,
    "critic": CriticAttack,
    "mad": Mad,
    "sa_rl": SaRl,
    "pa_ad": PaAd,
}


@dataclass(frozen=True)
class _Harm(Objective):
    """There is always more to do, so nothing counts as a success. It takes all its rows in one batch."""

    gain: Gain

    def read(self, inputs: Tensor, rows: Tensor) -> Reading:
        return Reading(inputs, self.gain(inputs), torch.zeros(len(rows), dtype=torch.bool))
