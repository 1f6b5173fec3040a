"""Represents an attacker that disturbs the victim as a policy, and saves and reads it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field

from adv_policies.games.protocol import Array, Bools
from adv_policies.policies import sources
from adv_policies.policies.formats.native import packed, unpacked
from adv_policies.policies.policy import Decision, Origin, Policy, Sampler
from adv_policies.policies.wrappers import ActionRepeat
from adv_policies.runs.archive import Format, from_under, under
from adv_policies.runs.errors import UserError
from adv_policies.runs.files import file_checksum
from adv_policies.runs.naming import resolve_function
from adv_policies.threats.disturbance.game import DisturbedArena

DISTURBANCE = Format("disturbance", 1)


class Header(BaseModel):
    threat: str
    method: str
    keys: dict[str, Any]
    checksum: str = ""
    """The checksum of the user's function, if the keys name one."""
    hold: Annotated[int, Field(ge=1)]
    network: dict[str, Any] | None
    """The header of a learned attacker's network, in the form that a policy file has."""


class Scripted(Policy):
    """Repeats one decision. Any entry of it that is NaN is drawn uniformly instead."""

    sampling_is_ours = False

    def __init__(self, arena: DisturbedArena, decision: Array) -> None:
        super().__init__(arena.spec.observation_spaces[-1], arena.spec.action_spaces[-1])
        self.decision = decision.astype(np.float32)

    def decide(self, observations: Array, memory: Array, legal: Bools | None, random: Sampler) -> Decision:
        noise = (random or self._random).uniform(-1, 1, (len(observations), len(self.decision))).astype(np.float32)
        return np.where(np.isnan(self.decision), noise, self.decision), memory


class Disturber(Policy):
    """An attacker's policy, together with the game in which its decisions take effect."""

    def __init__(self, method: str, arena: DisturbedArena, policy: ActionRepeat) -> None:
        super().__init__(policy.observation_space, policy.action_space, policy.memory_size, policy.deterministic)
        self.method, self.arena, self.policy, self.origin = method, arena, policy, Origin(method)

    def decide(self, observations: Array, memory: Array, legal: Bools | None, random: Sampler) -> Decision:
        return self.policy.decide(observations, memory, legal, random)


def save_disturber(path: Path, threat: str, attacker: Disturber) -> None:
    arena, policy, network = attacker.arena, attacker.policy, None
    if isinstance(policy.inner, Scripted):
        arrays = {"decision": policy.inner.decision}
    else:
        network, weights = packed(policy, arena.spec, arena.attackers, is_adversary=True)
        arrays = under("network", weights)
    keys, code = arena.disturbance.record(), arena.disturbance.code
    checksum = sources.code_checksum(code.value) if code else ""
    header = Header(
        threat=threat, method=attacker.method, keys=keys, checksum=checksum, hold=policy.hold, network=network
    )
    DISTURBANCE.write(path, header.model_dump(), arrays)
    if code:
        sources.trust(path, code.name, code.name if ":" in code.name else code.value)


def read_disturber(path: Path, make_arena: Callable[[Mapping[str, Any]], DisturbedArena], own_code: Any) -> Disturber:
    """Reads an attacker, with the limits that it was found under. `make_arena` is given those as a command's keys.

    `own_code` is the command's `apply_force`, if it has one. It stands in for the function that the file names.
    """
    fields, arrays = DISTURBANCE.read(path)
    try:
        header = Header.model_validate(fields)
        keys = {key: value for key, value in header.keys.items() if value is not None}
        if name := keys.get("apply_force"):
            keys["apply_force"] = own_code or _named_code(path, name, header.checksum)
            if not keys["apply_force"]:
                raise UserError(
                    f"{path} pushes with the code {name}, and a file from elsewhere is not allowed to run code. If you "
                    f"trust that code, run attack with apply_force={name} and start={path}."
                )
        arena = make_arena(keys)
        if header.network:
            policy = unpacked(header.network, from_under("network", arrays), path, arena.spec, arena.attackers[0])
        elif arrays["decision"].shape == (arena.disturbance.size,):
            policy = ActionRepeat(Scripted(arena, arrays["decision"]), header.hold)
        else:
            raise UserError(f"{path} was made for a victim with other actions than this one has.")
    except UserError:
        raise
    except (ValueError, LookupError, TypeError) as error:
        raise UserError(f"{path} is damaged: {' '.join(str(error).split())}") from error
    attacker = Disturber(header.method, arena, policy)
    attacker.origin = Origin(str(path), checksum=file_checksum(path), is_adversary=True)
    return attacker


def _named_code(path: Path, name: str, checksum: str) -> Any:
    """Returns the trusted function of this name. Of several, such as lambdas, it is the latest with the same text."""
    known = list(sources.trusted(path, name))
    same = (x for x in known if sources.code_checksum(resolve_function("apply_force", x).value) == checksum)
    return next(same, next(iter(known), None))
