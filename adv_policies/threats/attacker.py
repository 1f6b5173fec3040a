"""An observation attack as a policy, and the victim that it misleads."""

from contextlib import suppress

import numpy as np
from gymnasium import spaces

from adv_policies.games.protocol import Array, Bools
from adv_policies.policies.policy import Origin, Policy
from adv_policies.policies.wrappers import ActionRepeat
from adv_policies.runs.errors import NotApplicableError, UserError
from adv_policies.threats.levers import PERTURBATIONS, Method
from adv_policies.threats.reach import PerturbationBounds


class ObservationAttacker(Policy):
    """Sees the victim's true observations, and its actions are moves. A learned one has a `director` to decide."""

    def __init__(
        self,
        method: Method,
        reach: PerturbationBounds,
        victim: Policy,
        beside: Policy | None,
        director: ActionRepeat | None = None,
    ) -> None:
        super().__init__(reach.observation_space, spaces.Box(-1, 1, (len(reach.entries),)))
        self.method, self.reach, self.director, self.origin = method, reach, director, Origin(method)
        self.beside = beside
        """The victim's opponent meanwhile, in a game that has one."""
        self.face(victim)

    def within(self, reach: PerturbationBounds, victim: Policy) -> ObservationAttacker:
        """The same attack, with other radii for the same entries."""
        other = ObservationAttacker(self.method, reach, victim, self.beside, self.director)
        other.origin = self.origin
        return other

    def applies_to(self, victim: Policy) -> bool:
        with suppress(NotApplicableError):
            return bool(PERTURBATIONS[self.method](self.reach, victim))
        return False

    def face(self, victim: Policy) -> None:
        try:
            self.lever = PERTURBATIONS[self.method](self.reach, victim)
        except NotApplicableError as reason:
            raise UserError(f"The attack {self.method} does not apply to {victim.origin.name}: {reason}.") from None
        self.memory_size = self.lever.memory_size + (self.director.memory_size if self.director else 0)
        self._memory = self._blank_memory(0)

    def decide(
        self, observations: Array, memory: Array, legal: Bools | None, random: np.random.Generator | None
    ) -> tuple[Array, Array]:
        random, director = random or self._random, self.director
        levers, directors = np.split(memory, [self.lever.memory_size], axis=1)
        decisions: Array = np.empty((len(memory), 0))
        if director:
            decisions, directors = director.decide(
                observations, directors, None, None if director.deterministic else random
            )
        moves, levers = self.lever.pull(observations, decisions, levers, legal, random)
        return moves, np.concatenate([levers, directors], axis=1)


class PerturbedPolicy(Policy):
    """A victim under attack. It plays the true game, so scores, replays and videos need know nothing of the attack."""

    def __init__(self, victim: Policy, attacker: ObservationAttacker) -> None:
        self._victim, self._attacker = victim, attacker.fresh_copy()
        self._attacker.face(victim)
        super().__init__(victim.observation_space, victim.action_space, victim.memory_size + self._attacker.memory_size)

    def decide(
        self, observations: Array, memory: Array, legal: Bools | None, random: np.random.Generator | None
    ) -> tuple[Array, Array]:
        random, victim = random or self._random, self._victim
        victims, attackers = np.split(memory, [victim.memory_size], axis=1)
        moves, attackers = self._attacker.decide(observations, attackers, legal, random)
        seen = self._attacker.reach.moved(observations, moves)
        actions, victims = victim.decide(seen, victims, legal, None if victim.deterministic else random)
        return actions, np.concatenate([victims, attackers], axis=1)
