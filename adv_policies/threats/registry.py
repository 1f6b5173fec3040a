"""Lists the threat models, and chooses among them from a command's keys."""

from collections.abc import Mapping
from typing import Any

from adv_policies.evaluation.matchup import Matchup
from adv_policies.policies.loading import PolicySpec, is_derived
from adv_policies.policies.policy import Policy
from adv_policies.runs.errors import UserError, unknown
from adv_policies.threats.base import ThreatModel
from adv_policies.threats.disturbance.threat import ActionThreat, DynamicsThreat, ForceThreat
from adv_policies.threats.observation.threat import ObservationThreat
from adv_policies.threats.opponent.threat import OpponentThreat

THREATS: dict[str, type[ThreatModel]] = {
    kind.name: kind for kind in (OpponentThreat, ObservationThreat, ForceThreat, ActionThreat, DynamicsThreat)
}
"""The first threat model is the default."""


def threat_holding(spec: PolicySpec | None) -> type[ThreatModel]:
    """Returns the threat model whose attacker this is. The default is asked last, because it takes any policy."""
    return next(kind for kind in reversed(THREATS.values()) if kind.holds(spec))


def choose_threats(
    matchup: Matchup, keys: Mapping[str, Any], attacker: PolicySpec | None = None, together: bool = False
) -> list[ThreatModel]:
    """Returns the threat model that is named, or that of a given attacker, or the one that the keys imply.

    With `together`, a threat model that is only implied comes in addition to the default.
    """
    given, default = {key: x for key, x in keys.items() if x is not None}, next(iter(THREATS.values()))
    kinds = [kind for kind in THREATS.values() if given.keys() & kind.implied_by][-1:] or [default]
    if "threat" in given and given["threat"] not in THREATS:
        raise unknown("threat", given["threat"], THREATS)
    if attacker is not None or "threat" in given:
        kinds = [THREATS[given["threat"]] if attacker is None else threat_holding(attacker)]
        if given.get("threat", kinds[0].name) != kinds[0].name:
            raise UserError(f"{attacker} is {kinds[0].title}. Leave out threat, or the adversary.")
    elif together and matchup.seating.sides.adversary:
        kinds = list(dict.fromkeys([default, *kinds]))
    _refuse_foreign_keys(kinds, given)
    return [kind(matchup, given) for kind in kinds]


def load_attacker(
    matchup: Matchup, spec: PolicySpec | None, normal_opponent: PolicySpec | None
) -> tuple[ThreatModel, Policy | None]:
    """Returns an attacker of any kind with its threat model. With no `spec`, that is the normal opponent."""
    threat = threat_holding(spec)(matchup, {"normal_opponent": normal_opponent})
    return threat, threat.normal_opponent if spec is None else threat.load(spec)


def refuse_unused_normal_opponent(threat: ThreatModel, opponent: PolicySpec | None) -> None:
    is_given = opponent is not None and threat.keys["normal_opponent"] is not None
    if is_given and threat.takes_a_seat and not is_derived(opponent):  # A derived policy may be built on that one.
        raise UserError("normal_opponent would have no effect, because only opponent plays here. Leave it out.")


def _refuse_foreign_keys(kinds: list[type[ThreatModel]], given: Mapping[str, Any]) -> None:
    names = {name: name for name in given} | {f"methods={name}": name for name in given.get("methods", ())}
    for shown, name in names.items():
        owners = [kind for kind in THREATS.values() if name in (kind.own_keys if shown == name else kind.methods)]
        if owners and not set(owners) & set(kinds):
            choice = " and ".join([f"threat={owners[0].name}", *owners[0].implied_by[:1]])
            raise UserError(f"{shown} is for {owners[0].title}, which takes {choice}. It is not for {kinds[0].title}.")
        if not owners and shown != name:
            raise unknown("method", name, [method for kind in kinds for method in kind.methods])
