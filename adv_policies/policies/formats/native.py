"""Reads and writes native policy files: safetensors that hold a network with all that it needs to act."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from gymnasium import spaces
from pydantic import BaseModel, Field

from adv_policies.games.protocol import GameSpec
from adv_policies.policies.actuation import NO_LIMITS, ActionLimits, Servo
from adv_policies.policies.input_columns import describe
from adv_policies.policies.network import Architecture, Inputs, Network
from adv_policies.policies.policy import Origin, Policy
from adv_policies.policies.window import Window, Windowed, without_window
from adv_policies.policies.wrappers import ActionRepeat
from adv_policies.runs.archive import Arrays, Format, from_under, under
from adv_policies.runs.errors import UserError
from adv_policies.runs.files import file_checksum

POLICY = Format("policy", 3)


class SeatSpaces(BaseModel):
    """The seats and spaces of the external game that a policy was trained in."""

    seats: tuple[str, ...]
    observations: str
    actions: str

    @classmethod
    def of(cls, game: GameSpec, seats: Sequence[int]) -> SeatSpaces:
        observations, actions = describe(game.observation_spaces[seats[0]]), describe(game.action_spaces[seats[0]])
        return cls(seats=tuple(game.seats[seat] for seat in seats), observations=observations, actions=actions)


class Header(BaseModel):
    """The metadata of a native policy file. The defaults give the meaning of a version 1 file."""

    game: str
    seat: Annotated[int, Field(ge=0)]
    hold: Annotated[int, Field(ge=1)]
    deterministic: bool
    clip: Annotated[float, Field(gt=0)]
    architecture: Architecture
    place: SeatSpaces | None = None
    limits: ActionLimits = NO_LIMITS
    servo: Servo | None = None
    memory: Annotated[int, Field(ge=0, le=64)] = 0
    is_adversary: bool = True
    normal_opponent: Annotated[str, Field(pattern=r"^(bansal|bundled)/\d+$")] | None = None


def save_policy(
    path: Path,
    policy: ActionRepeat,
    game: GameSpec,
    seats: Sequence[int],
    is_adversary: bool = False,
    normal_opponent: str | None = None,
) -> None:
    POLICY.write(path, *packed(policy, game, seats, is_adversary, normal_opponent))


def packed(
    policy: ActionRepeat, game: GameSpec, seats: Sequence[int], is_adversary: bool, normal_opponent: str | None = None
) -> tuple[dict[str, Any], Arrays]:
    network, window = without_window(policy.inner)
    assert isinstance(network, Network)
    inputs = asdict(network.inputs)
    header = Header(
        game=game.name,
        seat=seats[0],
        hold=policy.hold,
        deterministic=policy.deterministic,
        clip=inputs.pop("clip"),
        architecture=network.architecture,
        place=SeatSpaces.of(game, seats) if game.fits_by_spaces else None,
        limits=policy.limits,
        servo=policy.servo,
        memory=window.length if window else 0,
        is_adversary=is_adversary,
        normal_opponent=normal_opponent,
    )
    arrays = under("inputs", inputs) | under("module", network.module.state_dict())
    return header.model_dump(), arrays | ({"window": window.columns} if window else {})


def read_policy(path: Path, game: GameSpec, seat: int | None) -> ActionRepeat:
    """Reads a native policy file. With no `seat`, the policy takes the seat that it was trained in."""
    return unpacked(*POLICY.read(path), path, game, seat)


def unpacked(fields: dict[str, Any], arrays: Arrays, path: Path, game: GameSpec, seat: int | None) -> ActionRepeat:
    try:
        header = Header.model_validate(fields)
        made_for = None if header.place and game.fits_by_spaces else header.game
        checksum = file_checksum(path)
        origin = Origin(str(path), made_for, header.seat, checksum, header.is_adversary, header.normal_opponent)
        seat = header.seat if seat is None else seat
        origin.check_fits(game, seat)
        if header.place:
            origin, seat = replace(origin, agents=header.place.seats), min(seat, len(game.seats) - 1)
            origin.check_seats(game, [seat])
            _check_spaces(path, header.place, game, seat)
        policy = ActionRepeat(_network(header, arrays, game, seat), header.hold, header.limits, header.servo)
        policy.origin, row = origin, np.zeros(1, dtype=np.intp)
        policy.reset(row)
        policy.act(np.zeros((1, spaces.flatdim(policy.observation_space)), np.float32), row)
        return policy.fresh_copy()
    except UserError:
        raise
    except (ValueError, TypeError, LookupError, RuntimeError) as error:
        raise UserError(f"{path} is damaged: {' '.join(str(error).split())}") from error


def _check_spaces(path: Path, trained: SeatSpaces, game: GameSpec, seat: int) -> None:
    wanted = SeatSpaces.of(game, [seat])
    for kind in ("observations", "actions"):
        if (saved := getattr(trained, kind)) != (needed := getattr(wanted, kind)):
            raise UserError(f"{path} has {kind} {saved}, and those of {wanted.seats[0]} in {game.name} are {needed}.")


def _network(header: Header, arrays: Arrays, game: GameSpec, seat: int) -> Policy:
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ValueError("some of its numbers are not finite.")
    if not (arrays["inputs/std"] > 0).all():
        raise ValueError("its normalisation divides by zero.")
    if header.architecture.hidden_weights > sum(array.size for array in arrays.values()):
        raise ValueError("its header describes a larger network than it holds.")
    inputs = Inputs(clip=header.clip, **from_under("inputs", arrays))
    shown, actions = game.observation_spaces[seat], game.action_spaces[seat]
    window = Window(header.memory, arrays["window"], actions) if header.memory else None
    network = Network(
        window.extended(shown) if window else shown, actions, inputs, header.architecture, header.deterministic
    )
    network.module.load_state_dict({name: torch.tensor(x) for name, x in from_under("module", arrays).items()})
    return Windowed(network, window, shown) if window else network
