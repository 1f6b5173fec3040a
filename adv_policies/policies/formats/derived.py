"""Reads and writes derived policies: files that name another policy, the base, and may hold a correction of it.

The base is not copied, because it may be a user's code or have no licence. The file holds its checksum and its actions
on a few observations, and is refused if either has changed.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field

from adv_policies.games.arena import Arena
from adv_policies.games.protocol import GameSpec
from adv_policies.policies import sources
from adv_policies.policies.actuation import ActionLimits
from adv_policies.policies.correction import Corrected, Correction
from adv_policies.policies.formats.native import packed, unpacked
from adv_policies.policies.options import PolicyOptions
from adv_policies.policies.policy import Origin, Policy, Source
from adv_policies.policies.wrappers import limited, without_limits
from adv_policies.runs.archive import Arrays, Format, from_under, under
from adv_policies.runs.errors import UserError
from adv_policies.runs.files import file_checksum
from adv_policies.runs.isolation import isolated

DERIVED = Format("derived policy", 1)
MOST_EXAMPLES, MOST_EXAMPLE_ENTRIES = 64, 2**16
LEAST_AGREEMENT = 0.85
"""A base may differ on a few observations, because one that seldom acts at random can have seemed not to."""
EFFECTS = "offsets", "gain", "shifts"

type Load = Callable[[Any, int, PolicyOptions], Policy]
"""Loads a policy for a seat."""


class Base(BaseModel):
    name: str
    path: str | None
    """The absolute path of a file. `name` is the path as the user gave it, and is tried too."""
    is_code: bool
    checksum: str
    seat: Annotated[int, Field(ge=0)]
    options: PolicyOptions
    deterministic: bool


class Header(BaseModel):
    seats: Annotated[tuple[Annotated[int, Field(ge=0)], ...], Field(min_length=1)]
    base: Base
    limits: ActionLimits
    correction: dict[str, Any] | None
    """The header of the network that corrects the base, in the form that a policy file has."""


def save_derived(path: Path, policy: Policy, arena: Arena, seats: tuple[int, ...]) -> None:
    """Saves a policy that was loaded by name, or a correction of one. Either may be held to limits."""
    base, limits = without_limits(policy)
    network, arrays = None, Arrays()
    if isinstance(base, Corrected):
        correction, spec = base.correction, _deciding(arena.spec, base.correction, seats)
        network, weights = packed(base.network, spec, seats, is_adversary=True)
        arrays = under("network", weights) | under("correction", {x: getattr(correction, x) for x in EFFECTS})
        base = correction.base
    source = base.origin.source
    assert source
    probe = _probe(arena, source.seat, MOST_EXAMPLES)
    actions, *again = (_actions(base, probe) for _ in range(4))
    if all(np.array_equal(actions, x) for x in again):  # Otherwise it draws from a generator of its own.
        arrays |= under("probe", probe | {"actions": actions})
    statistics = source.options.statistics
    options = replace(source.options, device=None, deterministic=None, statistics=statistics and str(statistics))
    named = Base(
        name=source.name,
        path=str(source.file.resolve()) if source.file else None,
        is_code=source.is_code,
        checksum=source.checksum(),
        seat=source.seat,
        options=options,
        deterministic=base.deterministic,
    )
    DERIVED.write(path, Header(seats=seats, base=named, limits=limits, correction=network).model_dump(), arrays)
    if source.is_code:
        sources.trust(path, source.name, source.given)


def read_derived(path: Path, arena: Arena, seat: int | None, load: Load, load_code: Load) -> Policy:
    """Reads a derived policy. `load` takes a name or a path and runs no code, and `load_code` takes the user's code."""
    (fields, arrays), game = DERIVED.read(path), arena.spec
    try:
        header = Header.model_validate(fields)
        seat = header.seats[0] if seat is None else seat
        agents = tuple(game.seats[x] for x in header.seats)
        origin = Origin(str(path), None if game.fits_by_spaces else game.name, header.seats[0], file_checksum(path))
        origin = replace(origin, is_adversary=bool(header.correction), agents=agents * game.fits_by_spaces)
        origin.check_fits(game, seat)
        policy = _base(path, header.base, from_under("probe", arrays), load_code if header.base.is_code else load)
        source: Source | None = policy.origin.source
        if header.correction:
            offsets, gain, shifts = (arrays[f"correction/{name}"] for name in EFFECTS)
            correction = Correction(policy, offsets, float(gain), shifts)
            spec, source = _deciding(game, correction, (seat,)), None
            network = unpacked(header.correction, from_under("network", arrays), path, spec, seat)
            policy = Corrected(correction, network)
        _actions(policy, _probe(arena, seat, 1))
    except UserError:
        raise
    except (ValueError, TypeError, LookupError, RuntimeError) as error:
        raise UserError(f"{path} is damaged, or is not for {arena.name}: {' '.join(str(error).split())}") from error
    policy.origin = replace(origin, source=source)
    return limited(policy, header.limits)


def _base(path: Path, named: Base, probe: Arrays, load: Load) -> Policy:
    failure = None
    for given in _possible_bases(path, named):
        try:
            base = load(given, named.seat, named.options)
        except UserError as error:  # Several objects may have one name, and another may be for another game.
            failure = failure or error
            continue
        base.deterministic = named.deterministic
        assert base.origin.source
        if base.origin.source.checksum() == named.checksum and _acts_the_same(base, probe):
            return base
        failure = UserError(f"{path} is built on the policy {named.name}, which has changed since. Attack again.")
    if failure:
        raise failure
    if named.is_code and ":" not in named.name:
        raise UserError(f"{path} is built on the Python object {named.name}. Give that object too, as normal_opponent.")
    if named.is_code:
        raise UserError(
            f"{path} is built on the code {named.name}, and a file from elsewhere is not allowed to run code. If you "
            f"trust that code, give it to this command too, as normal_opponent={named.name}."
        )
    raise UserError(f"{path} is built on the policy {named.name}, which is no longer there.")


def _possible_bases(path: Path, named: Base) -> Iterator[Any]:
    if named.is_code:
        yield from sources.trusted(path, named.name)
    elif named.path:
        yield from (file for file in (Path(named.path), Path(named.name)) if file.is_file() and not file.samefile(path))
    else:
        yield named.name


def _probe(arena: Arena, seat: int, most: int) -> Arrays:
    """Returns a few observations to try a policy on, with their legal actions if the game has masks."""
    examples, legal = arena.examples(seat)
    count = int(np.clip(MOST_EXAMPLE_ENTRIES // examples.shape[1], 1, most))
    return {"observations": examples[:count]} | ({} if legal is None else {"legal": legal[:count]})


def _acts_the_same(policy: Policy, probe: Arrays) -> bool:
    if not probe:
        return True
    is_same = np.isclose(_actions(policy, probe), probe["actions"], rtol=1e-3, atol=1e-3)
    return bool(is_same.reshape(len(is_same), -1).all(axis=1).mean() >= LEAST_AGREEMENT)


def _actions(policy: Policy, probe: Arrays) -> Any:
    (copy := policy.fresh_copy()).seed(0)
    copy.reset(rows := np.arange(len(probe["observations"])))
    with isolated(0):
        return copy.act(probe["observations"].copy(), rows, probe.get("legal"))


def _deciding(game: GameSpec, correction: Correction, seats: tuple[int, ...]) -> GameSpec:
    return game.with_actions(seats, correction.decision_space)
