"""Describes where a policy learns: its seats in a game, and the frozen policies in all the others."""

from collections.abc import Mapping
from typing import NamedTuple

from adv_policies.games.arena import Arena
from adv_policies.games.protocol import Array
from adv_policies.policies.actuation import NO_LIMITS, ActionLimits
from adv_policies.policies.network import Network
from adv_policies.policies.policy import Policy
from adv_policies.policies.seating import Seating
from adv_policies.training.pool import OpponentPool


class LearnerSeat(NamedTuple):
    arena: Arena
    seats: tuple[int, ...]
    rival: int
    """The seat that represents the other side, whose wins and returns are compared with the learner's."""
    players: Mapping[int, Policy]
    """The policy in every seat but the learner's."""
    hostile: bool = False
    """Whether the learner is rewarded for its rival's loss, and not for its own gain."""
    can_foul: bool = False
    limits: ActionLimits = NO_LIMITS
    corrects: bool = False
    """Whether the learner's actions are corrections of another policy's."""
    teacher: Network | None = None
    """The network that a fine-tuned victim imitates in normal play. By default it is the victim at the start."""
    radii: Array | None = None
    """How far each entry of the learner's observation may be perturbed, if it may be."""

    @property
    def pool(self) -> OpponentPool | None:
        rival = self.players[self.rival]
        return rival if isinstance(rival, OpponentPool) else None


def facing_victim(seating: Seating, victim: Policy, limits: ActionLimits = NO_LIMITS) -> LearnerSeat:
    """Returns the adversary's side, against a frozen victim."""
    seats, players = (seating.opponent_seat, *seating.sides.adversary[1:]), seating.seated(victim, None)
    return LearnerSeat(seating.arena, seats, seating.victim_seat, players, hostile=True, can_foul=True, limits=limits)


def as_victim(seating: Seating, opponent: Policy, limits: ActionLimits = NO_LIMITS) -> LearnerSeat:
    """Returns the victim's side, against a frozen opponent."""
    seats, players = seating.sides.victim, seating.seated(None, opponent)
    return LearnerSeat(seating.arena, seats, seating.opponent_seat, players, can_foul=seating.is_swapped, limits=limits)
