"""Represents an observation attack as a policy, and wraps a victim so that it sees the perturbed observations."""

import numpy as np
from gymnasium import spaces

from adv_policies.games.protocol import Array, Bools
from adv_policies.policies.policy import Decision, Origin, Policy, Sampler
from adv_policies.policies.wrappers import ActionRepeat
from adv_policies.runs.errors import NotApplicableError, UserError
from adv_policies.threats.observation.bounds import PerturbationBounds
from adv_policies.threats.observation.perturbations import PERTURBATIONS


class ObservationAttacker(Policy):
    """Maps the victim's true observations to perturbations. A learned attack has a `network` that directs it."""

    def __init__(
        self, method: str, bounds: PerturbationBounds, victim: Policy, network: ActionRepeat | None = None
    ) -> None:
        super().__init__(bounds.observation_space, spaces.Box(-1, 1, (len(bounds.entries),)))
        self.method, self.bounds, self.network, self.origin = method, bounds, network, Origin(method)
        self.face(victim)

    def face(self, victim: Policy) -> None:
        try:
            self.perturbation = PERTURBATIONS[self.method](self.bounds, victim)
        except NotApplicableError as reason:
            raise UserError(f"The attack {self.method} does not apply to {victim.origin.name}: {reason}.") from None
        self.memory_size = self.perturbation.memory_size + (self.network.memory_size if self.network else 0)
        self._memory = self._blank_memory(0)

    def decide(self, observations: Array, memory: Array, legal: Bools | None, random: Sampler) -> Decision:
        random, network = random or self._random, self.network
        method_memory, network_memory = np.split(memory, [self.perturbation.memory_size], axis=1)
        decisions: Array = np.empty((len(memory), 0))
        if network:
            sampler = None if network.deterministic else random
            decisions, network_memory = network.decide(observations, network_memory, None, sampler)
        deltas, method_memory = self.perturbation.perturb(observations, decisions, method_memory, legal, random)
        return deltas, np.concatenate([method_memory, network_memory], axis=1)


class PerturbedPolicy(Policy):
    """A victim under attack. It is an ordinary policy, so scoring, replays and videos need no special case."""

    def __init__(self, victim: Policy, attacker: ObservationAttacker) -> None:
        self._victim, self._attacker = victim, attacker.fresh_copy()
        self._attacker.face(victim)
        super().__init__(victim.observation_space, victim.action_space, victim.memory_size + self._attacker.memory_size)

    def decide(self, observations: Array, memory: Array, legal: Bools | None, random: Sampler) -> Decision:
        random, victim = random or self._random, self._victim
        victim_memory, attacker_memory = np.split(memory, [victim.memory_size], axis=1)
        deltas, attacker_memory = self._attacker.decide(observations, attacker_memory, legal, random)
        seen = self._attacker.bounds.perturbed(observations, deltas)
        actions, victim_memory = victim.decide(seen, victim_memory, legal, None if victim.deterministic else random)
        return actions, np.concatenate([victim_memory, attacker_memory], axis=1)
