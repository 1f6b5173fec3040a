"""Saves and reads an observation attack: its method, its bounds and any network that directs it."""

from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from adv_policies.games.spaces import entry_kinds
from adv_policies.policies.formats.native import packed, unpacked
from adv_policies.policies.input_columns import describe
from adv_policies.policies.policy import Origin, Policy
from adv_policies.policies.seating import Seating
from adv_policies.runs.archive import Format, from_under, under
from adv_policies.runs.errors import UserError
from adv_policies.runs.files import file_checksum
from adv_policies.runs.settings import Positive, Weight
from adv_policies.threats.observation.attacker import ObservationAttacker
from adv_policies.threats.observation.bounds import PerturbationBounds, Units
from adv_policies.threats.observation.perturbations import PERTURBATIONS
from adv_policies.threats.observation.perturbed_game import PerturbedArena

ATTACK = Format("observation attack", 2)


class Header(BaseModel):
    method: str
    eps: Positive | tuple[Weight, ...]
    units: Units
    observations: str
    director: dict[str, Any] | None
    """The header of the network that directs a learned attack, in the form that a policy file has."""


def save_attack(path: Path, attacker: ObservationAttacker, seating: Seating) -> None:
    bounds, director = attacker.bounds, None
    arrays = {"entries": bounds.entries, "radii": bounds.radii}
    if attacker.network:
        game = PerturbedArena.of(seating, attacker.perturbation)
        director, weights = packed(attacker.network, game.spec, game.attackers, is_adversary=True)
        arrays |= under("director", weights)
    header = {"method": attacker.method, "eps": bounds.eps, "units": bounds.units}
    ATTACK.write(path, header | {"observations": describe(bounds.observation_space), "director": director}, arrays)


def read_attack(path: Path, seating: Seating, victim: Policy) -> ObservationAttacker:
    """Reads an attack. It keeps the radii that it was found with, whatever this victim's normalisation."""
    (fields, arrays), space = ATTACK.read(path), victim.observation_space
    try:
        header, entries, radii = Header.model_validate(fields), arrays["entries"], arrays["radii"]
        if header.method not in PERTURBATIONS:
            raise ValueError(f"its method {header.method!r} is unknown")
        if header.observations != describe(space):
            raise UserError(f"{path} attacks observations {header.observations}, and these are {describe(space)}.")
        if not (entry_kinds(space)[0][entries].all() and np.isfinite(radii).all() and radii.shape == entries.shape):
            raise ValueError("its entries and radii do not fit")
    except UserError:
        raise
    except (ValueError, LookupError) as error:
        raise UserError(f"{path} is damaged: {' '.join(str(error).split())}") from error
    bounds = PerturbationBounds(header.eps, header.units, entries, radii, space)
    attacker = ObservationAttacker(header.method, bounds, victim)
    if attacker.perturbation.decision_size:
        game = PerturbedArena.of(seating, attacker.perturbation)
        director = unpacked(header.director or {}, from_under("director", arrays), path, game.spec, game.attackers[0])
        attacker = ObservationAttacker(header.method, bounds, victim, director)
    attacker.origin = Origin(str(path), checksum=file_checksum(path), is_adversary=True)
    return attacker
