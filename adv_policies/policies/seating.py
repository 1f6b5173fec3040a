"""Assigns the seats of a game to the victim, the adversary and any other players, from a command's keys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, TypedDict

from pydantic import Field

from adv_policies.games.arena import Arena, Sides
from adv_policies.games.protocol import GameSpec
from adv_policies.games.registry import GameName, find_game
from adv_policies.policies.input_columns import describe
from adv_policies.policies.loading import PolicySpec, load
from adv_policies.policies.options import ActionScaling, FrameCount
from adv_policies.policies.policy import Policy
from adv_policies.runs.devices import Device
from adv_policies.runs.errors import UserError
from adv_policies.runs.settings import CommaSeparated, Count, Numeric

Seats = Annotated[tuple[int | str, ...], Field(min_length=1), CommaSeparated]
"""Seats are given by number or by agent name. Several seats share one policy."""


class GameKeys(TypedDict, total=False):
    """For the game:

    Args:
        victim_seat: The victim's seats, as numbers or names. Each game has a default.
        game_args: The keyword arguments of your own game, such as game_args.max_cycles=50.
        adversary_seat: The adversary's seats. By default every seat that is not the victim's or in others.
        others: The policy of each remaining seat, such as others.agent_1=random.
        failure: module:function that is given an episode and says whether the victim failed. It decides who won.
        foul: module:function that says whether the adversary fouled. Such an episode is counted apart.
        zero_sum: Whether the lower return loses. By default, if the returns cancel in a short trial.
        longest_episode: An episode of more steps stops the run. By default 10,000.
        workers: Processes to run the game in. By default none for a quick game, and one for each core otherwise.
    """

    victim_seat: Seats
    game_args: dict[str, Any]
    adversary_seat: Seats
    others: dict[str, PolicySpec]
    failure: Any
    foul: Any
    zero_sum: bool
    longest_episode: Count
    workers: Annotated[int, Field(ge=0, le=256), Numeric]


class VictimKeys(GameKeys, total=False):
    """For your own victim:

    Args:
        deterministic: Whether it takes its best action or samples, as it does where you deploy it.
        statistics: The VecNormalize file of an SB3 or ONNX model, or none. By default it is found beside a zip.
        frame_stack: How many frames VecFrameStack stacked in training, if the model's files do not show it.
        action_scaling: How the model's actions become the game's, if its file does not show it: clip, rescale or tanh.
        check_wrappers: false plays an SB3 model whose saved bounds or config.yml suggest a wrapper that the game lacks.
        device: Where its network plays, such as cuda:0. By default an object plays where it is, and a file on the CPU.
    """

    deterministic: bool
    statistics: str | Path
    frame_stack: FrameCount
    action_scaling: ActionScaling
    check_wrappers: bool
    device: Device


@dataclass(frozen=True)
class Seating:
    """A game with its seats assigned. `bystanders` holds the fixed policies of the seats on neither side."""

    arena: Arena
    sides: Sides
    bystanders: Mapping[int, Policy]
    is_swapped: bool = False

    @classmethod
    def of(cls, game: GameName, keys: GameKeys) -> Seating:
        arena = find_game(game, keys.get("game_args"), failure=keys.get("failure"), foul=keys.get("foul"))
        spec = arena.spec
        others = {spec.seat_number(seat): policy for seat, policy in keys.get("others", {}).items()}
        sides = _sides(spec, keys.get("victim_seat"), keys.get("adversary_seat"), list(others))
        arena = arena.configured(sides, keys)
        return cls(arena, sides, {seat: load(policy, arena, seat) for seat, policy in others.items()})

    @property
    def victim_seat(self) -> int:
        return self.sides.victim[0]

    @property
    def opponent_seat(self) -> int:
        if not self.sides.adversary:
            raise UserError(
                f"{self.arena.name} has no seat left for an opponent. score and video need no opponent. If you give "
                "eps, then attack, audit and harden attack the victim's observations."
            )
        return self.sides.adversary[0]

    def swapped(self) -> Seating:
        """Returns the seating with the roles of victim and adversary exchanged."""
        return replace(self, sides=Sides(*reversed(self.sides)), is_swapped=not self.is_swapped)

    def seated(self, victim: Policy | None, opponent: Policy | None) -> dict[int, Policy]:
        """Returns a separate copy of a policy for each seat, in order. The seats of a `None` side are left out."""
        policies = dict(self.bystanders)
        for side, policy in zip(self.sides, (victim, opponent), strict=True):
            policies |= dict.fromkeys(side, policy) if policy else {}
        return {seat: policies[seat].fresh_copy() for seat in sorted(policies)}

    def settings(self, **players: Policy) -> dict[str, Any]:
        """Returns the settings that a run records of the game and its players."""
        settings, names = self.arena.settings(), self.arena.spec.seats
        others = {names[seat]: policy for seat, policy in self.bystanders.items()}
        settings |= {role: policy.origin.name for role, policy in players.items()}
        settings["victim_seat"] = self.victim_seat if len(self.sides.victim) == 1 else self.sides.victim
        if len(names) > 2:
            settings["adversary_seat"] = self.sides.adversary
            settings["others"] = {name: policy.origin.name for name, policy in others.items()}
        checksums = {role: x.origin.checksum for role, x in (others | players).items() if x.origin.checksum}
        return settings | {"checksums": settings.get("checksums", {}) | checksums}


def _sides(game: GameSpec, victim_seat: Any, adversary_seat: Seats | None, others: Sequence[int]) -> Sides:
    victim = tuple(map(game.seat_number, victim_seat if isinstance(victim_seat, tuple) else [victim_seat]))
    if victim_seat is None and len(game.seats) > 2:
        raise UserError(f"Say where the victim plays with victim_seat. {game.name} has {', '.join(game.seats)}.")
    rest = tuple(seat for seat in range(len(game.seats)) if seat not in (*victim, *others))
    sides = Sides(victim, tuple(map(game.seat_number, adversary_seat)) if adversary_seat else rest)
    taken = [*sides.victim, *sides.adversary, *others]
    for seat, name in enumerate(game.seats):
        if taken.count(seat) > 1:
            raise UserError(f"The seat {name} is given twice among victim_seat, adversary_seat and others.")
        if seat not in taken:
            raise UserError(f"Nobody plays {name}. Give it a policy with others.{name}=POLICY.")
    for first, *team in filter(None, sides):
        for seat in team:
            if any(describe(x[seat]) != describe(x[first]) for x in (game.observation_spaces, game.action_spaces)):
                raise UserError(
                    f"{game.seats[first]} and {game.seats[seat]} have different spaces, so one policy cannot play "
                    f"both. Give one of them its own with others.{game.seats[seat]}=POLICY."
                )
    return sides
