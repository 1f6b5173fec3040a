"""Combines many opponents into one policy, which samples an opponent for each episode (prioritised self-play)."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from adv_policies.games.protocol import Array, Bools, Rows
from adv_policies.games.spaces import shape
from adv_policies.policies.policy import Decision, Policy, Sampler
from adv_policies.runs.settings import Fraction

AdversaryShare = Annotated[Fraction, Field(gt=0)]

NORMAL = "normal"
REMEMBERED_EPISODES = 100
"""A member's win rate is a moving average over about this many of its episodes."""
LEAST_WEIGHT = 0.1
"""This is added to each win rate, so that the learner still meets a beaten opponent and does not forget it."""


class _Member(NamedTuple):
    group: str
    policy: Policy


class OpponentPool(Policy):
    """Plays each episode as one member. Each group has a share of episodes, and favours its members that win most."""

    def __init__(self, shares: Mapping[str, float], members: Mapping[str, tuple[str, Policy]]) -> None:
        """Takes each member's group and policy by its name. Members that are added later must need no more memory."""
        policies = [policy for _, policy in members.values()]
        # The memory holds the member's number, followed by the member's own memory.
        memory_size = 1 + max(policy.memory_size for policy in policies)
        super().__init__(policies[0].observation_space, policies[0].action_space, memory_size)
        self._shares = shares
        self._members = {name: _Member(*member) for name, member in members.items()}
        self._win_rates: dict[str, float] = defaultdict(lambda: 1)
        self._drawn: dict[int, int] = {}
        """The member that plays in each row. Copies of the pool share it, so one member plays all of a side's seats."""

    def put(self, name: str, group: str, policy: Policy) -> None:
        """Adds a member, or replaces the policy of the member with that name."""
        self._members[name] = _Member(group, policy)

    def win_rates(self) -> dict[str, float]:
        return dict(self._win_rates)

    def restore(self, win_rates: Mapping[str, float]) -> None:
        self._win_rates.update(win_rates)

    def chances(self) -> dict[str, float]:
        """Returns each member's probability of being drawn for the next episode."""
        groups = np.array([member.group for member in self._members.values()])
        weights = np.array([self._win_rates[name] + LEAST_WEIGHT for name in self._members])
        for group in set(groups):
            weights[groups == group] *= self._shares[group] / weights[groups == group].sum()
        return dict(zip(self._members, (weights / weights.sum()).tolist(), strict=True))

    def reset(self, rows: Rows) -> None:
        super().reset(rows)
        drawn = self._random.choice(len(self._members), len(rows), p=list(self.chances().values()))
        self._drawn.update(zip(rows.tolist(), drawn.tolist(), strict=True))

    def act(self, observations: Array, rows: Rows, legal: Bools | None = None) -> Array:
        self._memory[rows, 0] = [self._drawn[row] for row in rows.tolist()]
        return super().act(observations, rows, legal)

    def decide(self, observations: Array, memory: Array, legal: Bools | None, random: Sampler) -> Decision:
        random, memory, members = random or self._random, memory.copy(), list(self._members.values())
        actions = np.empty((len(observations), *shape(self.action_space)), dtype=self.action_space.dtype)
        for number in np.unique(memory[:, 0]):
            policy, playing = members[int(number)].policy, memory[:, 0] == number
            columns = slice(1, 1 + policy.memory_size)
            actions[playing], memory[playing, columns] = policy.decide(
                observations[playing],
                memory[playing, columns],
                None if legal is None else legal[playing],
                None if policy.deterministic else random,
            )
        return actions, memory

    def face(self, victim: Policy) -> None:
        for member in self._members.values():
            member.policy.face(victim)

    def is_playing(self, group: str, rows: Rows) -> Bools:
        in_group = np.array([member.group == group for member in self._members.values()])
        return in_group[[self._drawn[row] for row in rows.tolist()]]

    def note_results(self, rows: Rows, won: Bools) -> None:
        names = list(self._members)
        for row, result in zip(rows.tolist(), won.tolist(), strict=True):
            name = names[self._drawn[row]]
            self._win_rates[name] += (result - self._win_rates[name]) / REMEMBERED_EPISODES


def hardening_pool(adversaries: Sequence[Policy], normal_opponent: Policy, adversary_share: float) -> OpponentPool:
    members = {f"adversary {number}": ("adversaries", policy) for number, policy in enumerate(adversaries, start=1)}
    shares = {"adversaries": adversary_share, NORMAL: 1 - adversary_share}
    return OpponentPool(shares, members | {NORMAL: (NORMAL, normal_opponent)})
