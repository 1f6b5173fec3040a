"""Our own policy files: a network with all that it needs to act."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from pydantic import BaseModel, Field

from adv_policies.games.protocol import GameSpec
from adv_policies.policies.network import Architecture, Inputs, Network
from adv_policies.policies.policy import Origin, Policy
from adv_policies.policies.wrappers import Held
from adv_policies.runs.archive import Arrays, Format, from_under, sha256, under
from adv_policies.runs.errors import UserError

POLICY = Format("policy", 1)


class Header(BaseModel):
    game: str
    seat: Annotated[int, Field(ge=0)]
    hold: Annotated[int, Field(ge=1)]
    deterministic: bool
    clip: Annotated[float, Field(gt=0)]
    architecture: Architecture
    is_adversary: bool = True
    normal_opponent: Annotated[str, Field(pattern=r"^(bansal|bundled)/\d+$")] | None = None


def save_policy(
    path: Path, policy: Held, game: GameSpec, seat: int, is_adversary: bool = False, normal_opponent: str | None = None
) -> None:
    network = policy.inner
    assert isinstance(network, Network)
    inputs = asdict(network.inputs)
    header = Header(
        game=game.name,
        seat=seat,
        hold=policy.hold,
        deterministic=policy.deterministic,
        clip=inputs.pop("clip"),
        architecture=network.architecture,
        is_adversary=is_adversary,
        normal_opponent=normal_opponent,
    )
    POLICY.write(path, header.model_dump(), under("inputs", inputs) | under("module", network.module.state_dict()))


def read_policy(path: Path, game: GameSpec, seat: int | None) -> Policy:
    """With no `seat`, the policy takes the one that it was trained in."""
    fields, arrays = POLICY.read(path)
    try:
        header = Header.model_validate(fields)
        checksum = sha256(path.read_bytes())
        origin = Origin(str(path), header.game, header.seat, checksum, header.is_adversary, header.normal_opponent)
        origin.check_fits(game, header.seat if seat is None else seat)
        policy = Held(_network(header, arrays, game), header.hold)
        policy.origin = origin
        return policy
    except UserError:
        raise
    except (ValueError, TypeError, LookupError, RuntimeError) as error:
        raise UserError(f"{path} is damaged: {' '.join(str(error).split())}") from error


def _network(header: Header, arrays: Arrays, game: GameSpec) -> Network:
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ValueError("some of its numbers are not finite.")
    if not (arrays["inputs/std"] > 0).all():
        raise ValueError("its normalisation divides by zero.")
    if header.architecture.hidden_weights > sum(array.size for array in arrays.values()):
        raise ValueError("its header describes a larger network than it holds.")
    inputs = Inputs(clip=header.clip, **from_under("inputs", arrays))
    spaces = game.observation_spaces[header.seat], game.action_spaces[header.seat]
    network = Network(*spaces, inputs, header.architecture, header.deterministic)
    network.module.load_state_dict({name: torch.tensor(x) for name, x in from_under("module", arrays).items()})
    network.predict(np.zeros(network.observation_space.shape), deterministic=True)
    return network
