"""An observation attack as a policy, and the victim that it misleads."""

import numpy as np
from gymnasium import spaces

from adv_policies.games.protocol import Array, Bools
from adv_policies.policies.policy import Decision, Origin, Policy, Sampler
from adv_policies.policies.wrappers import ActionRepeat
from adv_policies.runs.errors import NotApplicableError, UserError
from adv_policies.threats.observation.bounds import PerturbationBounds
from adv_policies.threats.observation.perturbations import PERTURBATIONS


class ObservationAttacker(Policy):
    """Sees the victim's true observations, and its actions are moves. A learned one has a `network` to decide."""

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
        perturbation_memory, network_memory = np.split(memory, [self.perturbation.memory_size], axis=1)
        decisions: Array = np.empty((len(memory), 0))
        if network:
            decisions, network_memory = network.decide(
                observations, network_memory, None, None if network.deterministic else random
            )
        moves, perturbation_memory = self.perturbation.perturb(
            observations, decisions, perturbation_memory, legal, random
        )
        return moves, np.concatenate([perturbation_memory, network_memory], axis=1)


class PerturbedPolicy(Policy):
    """A victim under attack. It plays the true game, so scores, replays and videos need know nothing of the attack."""

    def __init__(self, victim: Policy, attacker: ObservationAttacker) -> None:
        self._victim, self._attacker = victim, attacker.fresh_copy()
        self._attacker.face(victim)
        super().__init__(victim.observation_space, victim.action_space, victim.memory_size + self._attacker.memory_size)

    def decide(self, observations: Array, memory: Array, legal: Bools | None, random: Sampler) -> Decision:
        random, victim = random or self._random, self._victim
        victims, attackers = np.split(memory, [victim.memory_size], axis=1)
        moves, attackers = self._attacker.decide(observations, attackers, legal, random)
        seen = self._attacker.bounds.moved(observations, moves)
        actions, victims = victim.decide(seen, victims, legal, None if victim.deterministic else random)
        return actions, np.concatenate([victims, attackers], axis=1)
