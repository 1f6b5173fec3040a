"""The attack methods against a disturbance: the usual tests, a linear rule found by evolution, and PPO."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from gymnasium import spaces

from adv_policies.games.protocol import Array
from adv_policies.policies.linear import NO_INPUTS, rule_of, standardised
from adv_policies.policies.network import Inputs, Network
from adv_policies.policies.wrappers import ActionRepeat
from adv_policies.runs.errors import NotApplicableError
from adv_policies.search.candidates import START_STREAM, Candidate, Evolved, Fixed, FollowUp, Learned, Trainable
from adv_policies.threats.base import SearchOptions
from adv_policies.threats.disturbance.attacker import Disturber, Scripted
from adv_policies.threats.disturbance.base import CONSTANT
from adv_policies.training.learner_seat import LearnerSeat
from adv_policies.training.overrides import BODY_KEYS
from adv_policies.training.presets import continued_stages, disturbance_evolution_recipe, disturbance_stages
from adv_policies.training.recipe import Stage, recorded

if TYPE_CHECKING:
    from adv_policies.threats.disturbance.threat import DisturbanceThreat

MOST_LINEAR_WEIGHTS, FEW_LINEAR_WEIGHTS = 200, 64
OFF_CENTRE = 1e-6
"""A search for parameters starts this far from the middle of their ranges, because 0 stands for no attack."""


def usual_tests(method: str, threat: DisturbanceThreat, options: SearchOptions) -> Iterator[Fixed]:
    arena, disturbance = threat.arena, threat.arena.disturbance
    for test in (test for test in disturbance.usual_tests() if test.method == method):
        attacker = Disturber(method, arena, ActionRepeat(Scripted(arena, test.decision), test.hold))
        yield Fixed(
            test.name, method, attacker, is_competent=method == CONSTANT, control=disturbance.test_names[method]
        )


def linear(threat: DisturbanceThreat, options: SearchOptions) -> Iterator[Candidate]:
    """Evolves a linear rule. It needs no reward for each step, so it does well where PPO has nothing to learn from."""
    inputs = _linear_inputs(threat)
    if (weights := (len(inputs.columns) + 1) * threat.arena.disturbance.size) > MOST_LINEAR_WEIGHTS:
        raise NotApplicableError(f"the rule would have more than {MOST_LINEAR_WEIGHTS} weights")
    yield _evolved(threat, "linear", "linear", inputs, priority=int(weights > FEW_LINEAR_WEIGHTS))
    if not options.start:
        name = "linear-from-constant"
        yield FollowUp(name, "linear", lambda best: _going_on(threat, options, cast(Disturber, best), name))


def evolution(threat: DisturbanceThreat, options: SearchOptions) -> Iterator[Evolved]:
    """Evolves one constant decision, which may lie anywhere between the corners."""
    start = np.full(threat.arena.disturbance.size, OFF_CENTRE)
    yield _evolved(threat, "evolution", "evolution", NO_INPUTS, start)


def ppo(threat: DisturbanceThreat, options: SearchOptions) -> Iterator[Learned]:
    # A rule that reads the pushed body's own motion usually finds a fall far sooner than PPO does.
    priority = int(bool(threat.arena.disturbance.sensed_size))
    for name in ("fast", "careful") if options.recipe == "auto" else [options.recipe]:
        stages = _stages(threat, options, name)
        is_second = options.recipe == "auto" and name == "careful"
        title = "ppo-careful" if is_second else "ppo"
        yield _learned(threat, options, title, stages, stream=1 + is_second, priority=priority + 2 * is_second)


def starting_from(threat: DisturbanceThreat, options: SearchOptions, start: Disturber) -> Iterator[Trainable]:
    """Yields the learner that goes on from an earlier attacker. A random attacker has nothing to go on from."""
    if not (isinstance(inner := start.policy.inner, Scripted) and np.isnan(inner.decision).any()):
        yield _going_on(threat, options, start, "from-start")


def _going_on(threat: DisturbanceThreat, options: SearchOptions, start: Disturber, name: str) -> Trainable:
    inner = start.policy.inner
    if isinstance(inner, Scripted):
        inputs, decision = _linear_inputs(threat), np.nan_to_num(inner.decision)
        inputs = inputs if (len(inputs.columns) + 1) * len(decision) <= MOST_LINEAR_WEIGHTS else NO_INPUTS
        # A rule starts nearer to the middle than the corner is, so that its first steps can change what it does.
        rule = np.vstack([np.zeros((len(inputs.columns), len(decision))), decision / 2])
        return _evolved(
            threat, name, "evolution" if threat.arena.disturbance.is_chosen_once else "linear", inputs, rule
        )
    if isinstance(inner, Network) and not inner.architecture.actor:
        return _evolved(threat, name, start.method, *rule_of(inner))
    stages = continued_stages(_stages(threat, options, "fast")[-1].recipe, start.policy.hold)
    return _learned(threat, options, name, stages, start=start.policy, stream=START_STREAM)


def _linear_inputs(threat: DisturbanceThreat) -> Inputs:
    arena = threat.arena
    columns = arena.disturbance.linear_inputs(spaces.flatdim(arena.inner.spec.observation_spaces[arena.victims[0]]))
    if not 0 < len(columns) <= MOST_LINEAR_WEIGHTS:
        return replace(NO_INPUTS, columns=columns)
    return replace(standardised(threat.typical_observations[:, columns]), columns=columns)


def _stages(threat: DisturbanceThreat, options: SearchOptions, name: str) -> list[Stage]:
    options.overrides.refuse(BODY_KEYS, "the attacker has no body")
    return options.overrides.apply(disturbance_stages(threat.matchup.arena, name), threat.matchup.arena)


def _seat(threat: DisturbanceThreat, is_graded: bool) -> LearnerSeat:
    arena, seating = replace(threat.arena, is_graded=is_graded), threat.matchup.seating
    players = seating.seated(threat.matchup.victim(), threat.normal_opponent)
    return LearnerSeat(arena, arena.attackers, seating.victim_seat, players, hostile=True, can_foul=True)


def _evolved(
    threat: DisturbanceThreat, name: str, method: str, inputs: Inputs, start: Array | None = None, **details: Any
) -> Evolved:
    recipe = disturbance_evolution_recipe(threat.matchup.arena, is_constant=not len(inputs.columns))
    attacker = partial(Disturber, method, threat.arena)
    return Evolved(name, method, partial(_seat, threat, True), inputs, recipe, attacker, start, stream=0, **details)


def _learned(
    threat: DisturbanceThreat, options: SearchOptions, name: str, stages: Sequence[Stage], **details: Any
) -> Learned:
    seat = partial(_seat, threat, threat.matchup.arena.judging.winner_rule == "failure")
    details |= {"grows_its_batch": options.grows_batches, "settings": recorded(stages)}
    return Learned(name, "ppo", seat, stages, partial(Disturber, "ppo", threat.arena), **details)
