"""Many opponents as one policy."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from adv_policies.games.protocol import Array, Bools, Rows
from adv_policies.policies.policy import Policy

REMEMBERED_EPISODES = 100
"""About how many of a member's episodes its win rate is taken over."""
LEAST_WEIGHT = 0.1
"""Added to each win rate, so that a beaten opponent is still met and cannot creep back."""


@dataclass
class _Member:
    group: str
    policy: Policy
    win_rate: float = 1


class Pool(Policy):
    """Plays each episode as one member. A group has its share of episodes, and within it those that win get most."""

    def __init__(self, shares: Mapping[str, float], members: Mapping[str, tuple[str, Policy]]) -> None:
        """`members` are (group, policy) by name. Those that are put in later must need no more memory."""
        policies = [policy for _, policy in members.values()]
        # The memory is the member's number, counted from 1, and then its own.
        memory_size = 1 + max(policy.memory_size for policy in policies)
        super().__init__(policies[0].observation_space, policies[0].action_space, memory_size)
        self._shares = shares
        self._members = {name: _Member(*member) for name, member in members.items()}

    def put(self, name: str, group: str, policy: Policy) -> None:
        """Add a member, or replace the policy of the one with that name."""
        self._members.setdefault(name, _Member(group, policy)).policy = policy

    def chances(self) -> dict[str, float]:
        """Of each member being drawn for the next episode."""
        groups = np.array([member.group for member in self._members.values()])
        weights = np.array([member.win_rate + LEAST_WEIGHT for member in self._members.values()])
        for group in set(groups):
            weights[groups == group] *= self._shares[group] / weights[groups == group].sum()
        return dict(zip(self._members, (weights / weights.sum()).tolist(), strict=True))

    def decide(
        self, observations: Array, memory: Array, legal: Bools | None, random: np.random.Generator | None
    ) -> tuple[Array, Array]:
        random, memory, members = random or self._random, memory.copy(), list(self._members.values())
        if starting := np.count_nonzero(memory[:, 0] == 0):
            memory[memory[:, 0] == 0, 0] = 1 + random.choice(len(members), starting, p=list(self.chances().values()))
        actions = np.empty((len(observations), *self.action_space.shape), dtype=self.action_space.dtype)
        for number in np.unique(memory[:, 0]):
            policy, own = members[int(number) - 1].policy, memory[:, 0] == number
            own_memory = slice(1, 1 + policy.memory_size)
            actions[own], memory[own, own_memory] = policy.decide(
                observations[own],
                memory[own, own_memory],
                None if legal is None else legal[own],
                None if policy.deterministic else random,
            )
        return actions, memory

    def note_results(self, rows: Rows, won: Bools) -> None:
        members = list(self._members.values())
        for number, result in zip(self._memory[rows, 0].astype(int), won, strict=True):
            if number:  # An episode may end before its first turn.
                member = members[number - 1]
                member.win_rate += (result - member.win_rate) / REMEMBERED_EPISODES
