"""Loads the attackers of earlier runs, so that a search plays them again."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from adv_policies.policies.loading import ADVERSARY_FILE, PolicySpec, names_code
from adv_policies.policies.policy import Policy
from adv_policies.policies.sources import trusted
from adv_policies.runs.errors import UserError
from adv_policies.runs.folder import RESULT_FILE, finished_run
from adv_policies.threats.base import ThreatModel
from adv_policies.threats.registry import threat_holding


def earlier_attackers(
    threats: Sequence[ThreatModel], specs: Sequence[PolicySpec], key: str = "adversaries", at_any_strength: bool = False
) -> dict[str, list[Policy]]:
    """Returns the attackers to replay under each threat model, by its name. `key` is where the user gave them."""
    found: dict[str, list[Policy]] = {threat.name: [] for threat in threats}
    for spec in specs:
        offered = [spec, *_others_in(spec, list(found))]
        usable = [(threat, x) for x in offered for threat in threats if threat_holding(x) is type(threat)]
        if not usable:
            raise UserError(f"{key} has {spec}, which is not {threats[0].title} or the folder of one.")
        for threat, each in usable:
            found[threat.name].append(
                (threat.strengthened if at_any_strength else threat.replayable)(threat.load(each))
            )
    return found


def run_that_found(attacker: Policy | None, keys: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the result of any run that found an attacker, and refuses keys that lack that run's rules."""
    if not (attacker and (file := Path(attacker.origin.name)).name == ADVERSARY_FILE):
        return {}
    result = finished_run(file.parent, "attack") or finished_run(file.parent, "audit")
    for rule in (rule for rule in ("failure", "foul") if rule in result and rule not in keys):
        raise UserError(f"The adversary was found under the {rule} rule {result[rule]}. Give {rule} here too.")
    return result


def _others_in(spec: PolicySpec, threats: Sequence[str]) -> Iterator[PolicySpec]:
    """Yields what an audit's folder holds beside its adversary: its other threats' attacks, and its runner-up."""
    if not isinstance(spec, str | Path) or not (result := finished_run(folder := Path(spec).expanduser(), "audit")):
        return
    yield from (folder / name for name in threats if name in result and (folder / name).is_dir())
    if not (replayed := result.get("replayed_adversary")):
        return
    if "winner" in result:
        yield from [(folder / result["best_attack"]).absolute()] if result["best_attack"] else []
    # Up to 0.6.0 the folder stood for the adversary that it had trained, and only named the better one.
    elif names_code(replayed) and replayed not in trusted(folder / RESULT_FILE, replayed):
        raise UserError(
            f"{folder} names the code {replayed}. If you trust it, put it before the folder in adversaries."
        )
    else:
        yield replayed
