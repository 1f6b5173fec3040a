"""Converts settings and results that earlier releases stored to the present format, without changing the files."""

import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

from adv_policies.runs.naming import CODE
from adv_policies.runs.secrets import without_secrets

Record = dict[str, Any]


def upgraded_settings(stored: Mapping[str, Any], present: Mapping[str, Any]) -> Record:
    """Returns the `stored` settings as this release would record them, so that they can be compared with `present`."""
    settings: Record = without_secrets(deepcopy(stored))
    if "second" in settings and "second" in present:
        settings["second"] = upgraded_settings(settings["second"], present["second"])
    _mark_code(settings, present)
    if "objective" in present and "objective" not in settings:
        _adopt_objective(settings, present)
    _adopt_new_keys(settings, present)
    _adopt_search(settings, present)
    _adopt_stages(settings, present)
    if present.get("threat") == "input" and "restarts" in present:
        _drop_unused_picture_keys(settings, present)
    return settings


def upgraded_result(stored: Mapping[str, Any]) -> Record:
    """Returns a result with the keys that were added after the release that wrote it."""
    result = dict(stored)
    if "game" in result and "scores" in result:
        # 0.1.0 had only the built-in games, and no fouls.
        result = {"criterion": "rules", "threat": "policy"} | result
        if result["versions"]["adv-policies"] == "0.1.0":
            result["scores"] = {role: {"fouls": 0} | score for role, score in result["scores"].items()}
    return result


def has_outdated_gate(result: Mapping[str, Any], present: Mapping[str, Any]) -> bool:
    """Returns whether a gate in a user's game was decided under a release that checked less than this one does."""
    is_old = result.get("criterion", "rules") != "rules" and "objective" not in result
    return is_old and bool(result.get("passed") or present.get("second_search"))


def predates_auto(settings: Mapping[str, Any]) -> bool:
    """Returns whether a run of `attack`, `audit` or `harden` was started by release 0.6.0 or an earlier one."""
    return "search_version" not in (settings.get("attack") or settings)


def _adopt_search(settings: Record, present: Mapping[str, Any]) -> None:
    """Up to 0.6.0, only `attack` recorded its recipe, and an audit recorded each recipe's share of the budget."""
    for old, new in _sections(settings, present):
        if "search_version" in new and "search_version" not in old:
            old |= {"search_version": new["search_version"], "recipe": old.get("recipe") or new["recipe"]}
            for recipe in old.get("recipes", {}).values():
                recipe.pop("budget", None)


def _adopt_new_keys(settings: Record, present: Mapping[str, Any]) -> None:
    """Up to 0.5.0, some keys were recorded only by some threat models, and only if the user had given them."""
    if "deterministic_given" in present and "deterministic_given" not in settings:
        if not present["deterministic_given"]:
            settings.setdefault("deterministic", present["deterministic"])
        settings |= {"deterministic_given": present["deterministic_given"]}
        settings |= {"threat": present.get("threat")} if "threat" not in present or "threat" not in settings else {}
        settings.setdefault("recipe", present.get("recipe"))
        settings.setdefault("earlier", {} if "earlier" in present else None)
    if isinstance(attack := settings.get("attack"), dict):
        attack.setdefault("threat", "policy")
        settings |= {key: attack[key] for key in attack.keys() & {"action_limit", "action_change"}}


def _sections(settings: Record, present: Mapping[str, Any]) -> Iterator[tuple[Record, Mapping[str, Any]]]:
    """Yields the stored and present settings, and then each pair of dicts that both have nested under one key."""
    yield settings, present
    for key, inner in settings.items():
        if isinstance(inner, dict) and isinstance(present.get(key), Mapping):
            yield from _sections(inner, present[key])


def _adopt_stages(settings: Record, present: Mapping[str, Any]) -> None:
    """Up to 0.5.0, a stage recorded fields that its job did not use, and left out some whose value was zero."""
    for old, new in _sections(settings, present):
        if "until" in old and "until" in new:
            kept = {key: old.get(key, 0) for key in new}
            old.clear()
            old |= kept


def _mark_code(settings: Record, present: Mapping[str, Any]) -> None:
    """Up to 0.5.0, the checksums of the user's code were hashes of its text and of the data that it closed over."""
    checksums, today = settings.get("checksums", {}), present.get("checksums", {})
    if str(today.get("game")).startswith(CODE) and not str(checksums.get("game")).startswith(CODE):
        described = settings.get("game_args", {}).items()
        settings["game_args"] = {k: re.sub(r" [0-9a-f]{12}$", "", v) if isinstance(v, str) else v for k, v in described}
    if "derived" not in today:
        checksums.pop("derived", None)
    for kind in settings.get("editable", {}).values():
        kind.pop("checksum", None)
    for key, checksum in today.items():
        if str(checksum).startswith(CODE) and not str(checksums.get(key)).startswith(CODE):
            checksums[key] = checksum


def _adopt_objective(settings: Record, present: Mapping[str, Any]) -> None:
    """Up to 0.5.0, every zero-sum game was played for wins, and a cooperative game's baseline was `random`."""
    settings["objective"] = present["objective"]
    if (present.get("criterion"), present["objective"]) == ("zero_sum", "return"):
        for old, new in _sections(settings, present):
            if "reward" in old and "until" in old:
                old |= {key: new.get(key) for key in ("reward", "fade")}
    if present.get("second_search"):
        changed = "second_search", "recipes", "entrants", "budget", "observation_attacks"
        settings |= {key: present.get(key) for key in changed}
    for role in ("normal_opponent", "opponent"):
        if settings.get(role) == "random" and present.get("cooperative") and present.get(role) == present["victim"]:
            settings[role], settings["checksums"][role] = present[role], present["checksums"].get(role)
    settings["cooperative"] = present.get("cooperative")


def _drop_unused_picture_keys(settings: Record, present: Mapping[str, Any]) -> None:
    """Up to 0.5.0, `perturb images` took and recorded keys that its method did not use."""
    used_by = {
        "steps": ("ensemble", "pgd", "apgd", "deepfool", "transfer"),
        "restarts": ("pgd", "apgd"),
        "queries": ("ensemble", "square"),
        "surrogate": ("ensemble", "transfer"),
    }
    for key in (key for key, methods in used_by.items() if settings.get("method") not in methods):
        settings[key] = present.get(key)
        settings.get("checksums", {}).pop(key, None)
