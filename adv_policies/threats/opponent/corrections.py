"""Trains an opponent from one that exists: it goes on from an earlier adversary, and corrects any other policy.

Fine-tuning a competent policy's own weights destroys its skill, so that policy stays frozen under its correction.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from adv_policies.games.arena import Arena
from adv_policies.games.spaces import NO_BOUND
from adv_policies.policies.actuation import ActionLimits
from adv_policies.policies.correction import Corrected, Correction
from adv_policies.policies.gradients import inputs_of
from adv_policies.policies.linear import NO_INPUTS
from adv_policies.policies.network import Network
from adv_policies.policies.policy import Policy
from adv_policies.policies.window import without_window
from adv_policies.policies.wrappers import ActionRepeat, as_action_repeat, limited, without_limits
from adv_policies.runs.errors import NotApplicableError
from adv_policies.search.candidates import START_STREAM, Candidate, Evolved, FollowUp, Learned, Trainable
from adv_policies.threats.base import SearchOptions
from adv_policies.threats.opponent.untrained import existing
from adv_policies.training.corrected_game import correcting
from adv_policies.training.learner_seat import LearnerSeat
from adv_policies.training.presets import attack_stages, body_correction_recipe, continued_stages
from adv_policies.training.recipe import recorded

if TYPE_CHECKING:
    from adv_policies.threats.opponent.threat import OpponentThreat

BODY_OFFSET, BODY_GAIN, BODY_SHIFT = 0.4, 1.5, 1.5
"""The reach of a body's correction: in its torque limit, its base's action, and each entry's standard deviation."""


def correction(threat: OpponentThreat, options: SearchOptions) -> Iterator[Candidate]:
    """Yields the opponents that exist already, and a learner that starts from the best of them."""
    opponents = list(existing(threat, options))
    if not (opponents or options.start):
        raise NotApplicableError("it needs a normal_opponent other than zero or random, or a start")
    yield from opponents
    if not options.start:
        yield FollowUp("correction", "correction", lambda best: starting_from(threat, options, best, "correction"))


def starting_from(threat: OpponentThreat, options: SearchOptions, start: Policy, name: str) -> Trainable:
    """Returns the learner that goes on from `start` if it is an adversary's network, and otherwise corrects it."""
    arena = threat.matchup.arena
    while (unlimited := without_limits(start)[0]) is not start:
        start = unlimited
    if start.origin.is_adversary and _has_hidden_layers(start):
        return _by_ppo(threat, options, name, "continued", threat.learner_seat, lambda x: x, as_action_repeat(start))
    network = start.network if isinstance(start, Corrected) else None
    plan = start.correction if isinstance(start, Corrected) else _correction_of(start, arena, threat.limits)

    def make_seat() -> LearnerSeat:
        return correcting(threat.learner_seat(), plan)

    def as_attacker(network: ActionRepeat) -> Policy:
        return limited(Corrected(plan, network), threat.limits)

    details: dict[str, Any] = {"description": f"a learned correction of {plan.base.origin.name}"}
    if not arena.bodies:
        return _by_ppo(threat, options, name, "correction", make_seat, as_attacker, network, **details)
    # A body's skill survives only steady changes, and PPO's noise from step to step drowns their effect.
    rule = network.predict(arena.examples(0)[0][0], deterministic=True)[0] if network else None
    recipe = body_correction_recipe(arena)
    return Evolved(name, "correction", make_seat, NO_INPUTS, recipe, as_attacker, rule, stream=START_STREAM, **details)


def _by_ppo(
    threat: OpponentThreat,
    options: SearchOptions,
    name: str,
    method: str,
    make_seat: Callable[[], LearnerSeat],
    as_attacker: Callable[[ActionRepeat], Policy],
    start: ActionRepeat | None,
    **details: Any,
) -> Learned:
    stages = attack_stages("fast" if options.recipe == "auto" else options.recipe, threat.matchup.arena)
    if method == "correction":
        stages = [x.but(initial_std=0.2) for x in stages]
    stages = threat.checked(stages, options.overrides)
    stages = continued_stages(stages[-1].recipe, start.hold) if start else stages
    return Learned(
        name,
        method,
        make_seat,
        stages,
        as_attacker,
        start,
        options.grows_batches,
        stream=START_STREAM,
        settings=recorded(stages),
        **details,
    )


def _has_hidden_layers(policy: Policy) -> bool:
    network = without_window(as_action_repeat(policy).inner)[0]
    return isinstance(network, Network) and bool(network.architecture.actor)


def _correction_of(base: Policy, arena: Arena, limits: ActionLimits) -> Correction:
    space, size = base.action_space, spaces.flatdim(base.observation_space)
    if not isinstance(space, spaces.Box):
        return Correction(base, np.zeros(0, np.float32), 0, np.zeros((0, size), np.float32))
    limit = limits.action_limit or NO_BOUND
    widths = np.diff(np.clip([space.low, space.high], -limit, limit), axis=0).ravel().astype(np.float32)
    if not (bodies := arena.bodies):
        return Correction(base, widths, 0, np.zeros((0, size), np.float32))
    # Shifting where the base believes that it and its rival are steers it, and leaves its balance alone.
    inputs, entries = inputs_of(base), bodies.roots()
    spreads = np.bincount(inputs.columns, inputs.std, size) if inputs else np.full(size, 0.5)
    shifts = (BODY_SHIFT * np.diag(spreads)[entries[spreads[entries] > 0]]).astype(np.float32)
    return Correction(base, BODY_OFFSET * widths / 2, BODY_GAIN, shifts)
