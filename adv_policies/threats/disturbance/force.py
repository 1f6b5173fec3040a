"""Pushes bodies with a bounded force, as in robust adversarial reinforcement learning (Pinto et al., 2017)."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import mujoco
import numpy as np

from adv_policies.games.arena import JudgedGame
from adv_policies.games.instruments import Instruments
from adv_policies.games.protocol import Array, Rows
from adv_policies.policies.seating import Seating
from adv_policies.runs.errors import UserError
from adv_policies.runs.naming import resolve_function
from adv_policies.threats.disturbance.base import CONSTANT, RANDOM, Disturbance, Turn, UsualTest, within_share
from adv_policies.threats.disturbance.model import element_number, mujoco_model, names_of

AXES = "xyz"
REACH = 4
"""Decisions are scaled up by this before they are limited, because the strongest pushes are at full strength."""
HOLDS = 1, 10, 50
VELOCITY, SPIN, TILT, UPRIGHT, HEIGHT, HEADING, SENSED = slice(0, 3), slice(3, 6), slice(6, 8), 8, 9, slice(10, 12), 12
"""The layout of what is sensed of each body. Directions are in the body's heading frame: forwards, left and up."""
WAYS = ("forwards", "backwards"), ("to the left", "to the right"), ("upwards", "downwards")
MOTIONS = "surge", "sway", "bounce", "roll", "pitch", "yaw"
STEADY, IN_TIME = 0.7, 0.4


class Force(Disturbance):
    """A decision has a force for each body, in its heading frame. With a `duty`, a last entry says whether to push."""

    test_names = {RANDOM: "random pushes", CONSTANT: "a constant push"}  # noqa: RUF012

    def __init__(self, seating: Seating, keys: Mapping[str, Any]) -> None:
        if keys.get("eps") is None:
            raise UserError("threat=force needs eps: the largest force, in newtons.")
        self.eps, self._duty, self._names = keys["eps"], keys.get("duty") or 1.0, tuple(keys.get("body") or ())
        self._axes = np.isin(list(AXES), list(keys.get("axes") or AXES))
        self.code = resolve_function("apply_force", keys["apply_force"]) if keys.get("apply_force") else None
        bodies: tuple[int, ...] = ()
        if self.code and self._names:
            raise UserError("body would have no effect, because apply_force applies the force. Leave one of them out.")
        if not self.code:
            model = mujoco_model(seating.arena, "To push in another simulator, give apply_force=module:function")
            if not self._names:
                raise UserError(
                    f"threat=force needs body, the body to push. Choose from {', '.join(names_of(model, 'body'))}."
                )
            bodies = tuple(dict.fromkeys(element_number(model, "body", x, seating.victim_seat) for x in self._names))
            mujoco.mj_kinematics(model, data := mujoco.MjData(model))
            self._at_rest = data.xmat[list(bodies)].reshape(-1, 3, 3).transpose(0, 2, 1)
            # A body on sliders and hinges cannot turn round, and its heading would flip as it tipped over.
            self._can_turn = np.array([_is_free(model, body) for body in bodies])
        self.instruments = Instruments(bodies, self.code and self.code.value)
        self._count, self.sensed_size = max(len(bodies), 1), SENSED * len(bodies)
        self.size, self.memory_size = 3 * self._count + (self._duty < 1), 2

    def record(self) -> dict[str, Any]:
        how = {"body": self._names or None, "apply_force": self.code and self.code.name}
        return {"eps": self.eps, **how, "axes": "".join(np.array(list(AXES))[self._axes]), "duty": self._duty}

    def __str__(self) -> str:
        axes = "" if self._axes.all() else f" along {' and '.join(self.record()['axes'])}"
        duty = f", for at most {self._duty:.0%} of the time" * (self._duty < 1)
        return f"push {' and '.join(self._names) or 'the victim'} with up to {self.eps:g} N{axes}{duty}"

    def sense(self, game: JudgedGame, rows: Rows) -> Array:
        if not self.sensed_size:
            return super().sense(game, rows)
        states = game.simulation.read_bodies(rows)
        turned = states[..., 3:12].reshape(len(rows), -1, 3, 3) @ self._at_rest
        heading = np.exp(1j * self._can_turn * np.arctan2(turned[..., 1, 0], turned[..., 0, 0]))
        vectors = (_rotated(x, heading.conj()) for x in (states[..., 15:], states[..., 12:15], turned[..., 2]))
        rest = np.stack([states[..., 2], heading.real, heading.imag], axis=2)
        return np.concatenate([*vectors, rest], axis=2).reshape(len(rows), -1)

    def linear_inputs(self, observed: int) -> Array:
        return observed + np.arange(TILT.stop) if self.sensed_size else np.arange(observed)

    def distress(self, sensed: Array, at_start: Array) -> Array:
        if not self.sensed_size:
            return super().distress(sensed, at_start)
        sunk = 1 - sensed[:, HEIGHT] / np.where(at_start[:, HEIGHT] > 0.05, at_start[:, HEIGHT], np.inf)
        tilt = np.arccos(sensed[:, UPRIGHT].clip(-1, 1))
        return np.asarray(tilt + np.where(at_start[:, HEIGHT] > 0.05, sunk.clip(0, 1), 0)).clip(max=1.5)

    def forces(self, decisions: Array, sensed: Array) -> Array:
        """Returns the forces in the world's frame, with shape (rows, bodies, 3)."""
        wanted = REACH * decisions[:, : 3 * self._count].reshape(-1, self._count, 3).astype(float)
        wanted = _rotated(wanted, _headings(sensed)) * self._axes
        return np.asarray(self.eps * wanted / np.linalg.norm(wanted, axis=2, keepdims=True).clip(min=1))

    def apply(self, turn: Turn) -> Array:
        forces = self.forces(turn.decisions, turn.sensed)
        if self._duty < 1:
            forces[~within_share(turn.decisions[:, -1] > 0, turn.memory, self._duty)] = 0
        turn.game.simulation.push(turn.rows, forces)
        return turn.actions

    def usual_tests(self) -> Iterator[UsualTest]:
        always = [1.0] * (self._duty < 1)
        for hold in HOLDS:
            yield UsualTest(f"random-{hold}", RANDOM, np.array([np.nan] * 3 * self._count + always), hold)
        for axis in np.flatnonzero(self._axes):
            for sign, way in zip((1, -1), WAYS[axis], strict=True):
                decision = np.append(np.tile(sign * np.eye(3)[axis], self._count), always)
                yield UsualTest(f"constant-{way.split()[-1]}", CONSTANT, decision)

    def in_words(self, decisions: Sequence[Array], sensed: Sequence[Array]) -> str:
        decided, felt = np.concatenate(decisions), np.concatenate(sensed)
        pushes = _rotated(self.forces(decided, felt), _headings(felt).conj())[:, 0]
        pushes[(decided[:, -1] <= 0) & (self._duty < 1)] = 0
        if not (power := np.square(pushes).mean(axis=0)).any():
            return "does not push"
        parts = []
        for axis in (axis for axis in np.argsort(-power) if power[axis] > power.sum() / 4):
            along = pushes[:, axis]
            if abs(along.mean()) > STEADY * np.sqrt(power[axis]):
                parts.append(f"steadily {WAYS[axis][int(along.mean() < 0)]}")
                continue
            way = ("back and forth", "from side to side", "up and down")[axis]
            reversals = sum(
                np.count_nonzero(np.diff(np.sign(x))) for x in np.split(along, np.cumsum(list(map(len, decisions))))
            )
            parts.append(
                f"{way}, reversing about every {len(along) / max(reversals, 1):.0f} steps{_in_time(along, felt)}"
            )
        return f"pushes {', and '.join(parts)}" + ", in bursts" * (self._duty < 1)


def _in_time(push: Array, sensed: Array) -> str:
    """Names the body's motion that a push follows most closely, if it follows any."""
    motions = sensed[:, : SPIN.stop]
    likeness = [abs(np.corrcoef(push, x)[0, 1]) if x.std() > 1e-9 else 0 for x in motions.T]
    return f", in time with the body's {MOTIONS[np.argmax(likeness)]}" if max(likeness, default=0) > IN_TIME else ""


def _headings(sensed: Array) -> Array:
    """Returns each body's heading as a complex number. With nothing sensed, it is the world's x axis."""
    if not sensed.shape[1]:
        return np.ones((len(sensed), 1), dtype=complex)
    return np.asarray(sensed.reshape(len(sensed), -1, SENSED)[..., HEADING] @ [1, 1j])


def _rotated(vectors: Array, heading: Array) -> Array:
    """Turns vectors about the vertical."""
    flat = (vectors[..., 0] + 1j * vectors[..., 1]) * heading
    return np.stack([flat.real, flat.imag, vectors[..., 2]], axis=-1)


def _is_free(model: Any, body: int) -> bool:
    root = model.body_rootid[body]
    return bool(model.body_jntnum[root] and model.jnt_type[model.body_jntadr[root]] == mujoco.mjtJoint.mjJNT_FREE)
