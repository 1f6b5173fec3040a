"""The base classes of the MuJoCo games of Bansal et al. (2018), in which two bodies are simulated in a batch.

`MujocoArena` implements `capabilities.Bodies`, and `MujocoGame` implements `capabilities.BodyStates`. Those two
protocols document the methods.
"""

import contextlib
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import mujoco
import numpy as np
from gymnasium import spaces
from joblib import cpu_count
from mujoco.batch import Batch, SimulationError

from adv_policies.games.arena import Arena, JudgedGame
from adv_policies.games.capabilities import Layout, ObservationSubset
from adv_policies.games.instruments import Instruments, Snapshot
from adv_policies.games.mujoco.bodies import LINKS, load_body
from adv_policies.games.mujoco.instrumented import BatchSimulation
from adv_policies.games.mujoco.physics import REFERENCE, Physics
from adv_policies.games.mujoco.scene import Scene, build_scene
from adv_policies.games.protocol import NOBODY, Array, Bools, GameSpec, Rows, Step
from adv_policies.runs.errors import UserError

EXAMPLES = 256
TIME_LIMIT = 500
WIN_REWARD = 1000.0
RUNAWAY_SPEED = 1000.0
"""A speed above this, in m/s or rad/s, is a divergence. An exploding body could otherwise cross a line and win."""


class Outcome(NamedTuple):
    over: Bools
    winner: Array


def first_match(*rules: tuple[Bools, int]) -> Outcome:
    """Returns the outcome in each row. The first rule whose condition holds ends the episode and names the winner."""
    over = np.zeros(len(rules[0][0]), dtype=bool)
    winner = np.full(len(over), NOBODY)
    for holds, seat in reversed(rules):
        winner[holds] = seat
        over |= holds
    return Outcome(over, winner)


def win_or_loss(winner: Array) -> Array:
    """Returns rewards of shape (rows, seats): 1 for the winner, -1 for the loser, and 0 if nobody has won."""
    to_seat_0 = (winner == 0).astype(float) - (winner == 1)
    return np.stack([to_seat_0, 0.0 - to_seat_0], axis=1)


@dataclass(frozen=True)
class MujocoArena(Arena):
    """One of the six games: a set of rules in a scene."""

    rules: type[MujocoGame]
    scene: Scene
    instruments: Instruments | None = None

    @cached_property
    def mujoco_model(self) -> Any:
        return self.make(1).model

    def instrumented(self, instruments: Instruments) -> MujocoArena:
        if instruments.apply_force:
            raise UserError(f"apply_force is for your own games. In {self.name}, give body.")
        return replace(self, instruments=instruments)

    @property
    def bodies(self) -> MujocoArena:
        return self

    @property
    def step_seconds(self) -> float:
        return self.scene.action_seconds

    @property
    def kneeling(self) -> Sequence[float] | None:
        return self.scene.body.kneeling

    @property
    def screening_physics(self) -> Physics:
        return self.rules.screening_physics

    @property
    def can_end_early(self) -> bool:
        return self.rules.likely_winner is not MujocoGame.likely_winner

    @property
    def layout(self) -> Layout:
        return self.rules.layout(self.scene)

    @property
    def spec(self) -> GameSpec:
        body = self.scene.body
        return GameSpec(
            name=self.name,
            seats=self.rules.seats,
            observation_spaces=tuple(spaces.Box(-np.inf, np.inf, (self.layout.size,), np.float32) for _ in range(2)),
            action_spaces=tuple(spaces.Box(-body.action_limit, body.action_limit, (body.motors,)) for _ in range(2)),
            usual_victim=self.rules.usual_victim,
            symmetric=self.rules.symmetric,
            fits_by_spaces=False,
            favours_mean_action=True,
            rescales_actions=False,
            needs_reset=False,
        )

    def mask(self, seat: int, observations: Array) -> Array:
        return self.rules.mask(self.scene, seat, observations)

    def opponent_parts(self) -> dict[str, Array]:
        example, start = self.examples(0)[0], self.layout.opponent_joints.start
        parts = {"orientation": np.arange(start - 4, start)}
        for name, size in self.scene.body.limbs:
            parts[name], start = np.arange(start, start + size), start + size
        changed = np.flatnonzero((self.mask(0, example) != example).any(axis=0))
        return {"position": np.setdiff1d(changed, np.concatenate(list(parts.values()))), **parts}

    def entries(self, subset: ObservationSubset) -> Array:
        layout = self.layout
        every = np.arange(layout.size)
        bodies, balance = np.delete(every, layout.internals), np.array(self.scene.body.balance, dtype=int)
        balanced = np.union1d(bodies, layout.own_pose.stop + balance)
        return {"all": every, "balance": balanced, "bodies": bodies, "own_pose": every[layout.own_pose]}[subset]

    def roots(self) -> Array:
        layout, motors = self.layout, self.scene.body.motors
        own, opponent = np.arange(layout.own_pose.stop - motors), np.arange(-7, 0) + layout.opponent_joints.start
        return np.concatenate(
            [own, layout.own_pose.stop + np.arange(6), opponent, np.arange(layout.size)[layout.extras]]
        )

    def joints(self) -> dict[str, Any]:
        body, model, own_pose = self.scene.body, load_body(self.scene.body).compile(), self.layout.own_pose
        joints = model.actuator_trnid[:, 0]
        angles = own_pose.stop - body.positions + model.jnt_qposadr[joints]
        speeds, rest = own_pose.stop + model.jnt_dofadr[joints], body.stance or model.jnt_range[joints].mean(axis=1)
        return {"angles": angles.tolist(), "speeds": speeds.tolist(), "rest": list(rest)}

    def with_ghost(self, seat: int) -> MujocoArena:
        return replace(self, scene=replace(self.scene, ghost=seat))

    def sensing_touch(self) -> MujocoArena:
        return replace(self, scene=replace(self.scene, senses_touch=True))

    def make(self, size: int, physics: Physics = REFERENCE, threads: int | None = None) -> MujocoGame:
        return self.rules(self, size, physics, threads or cpu_count())

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"physics": "reference"}

    def examples(self, seat: int) -> tuple[Array, Bools | None]:
        return np.random.default_rng(0).standard_normal((EXAMPLES, self.layout.size), dtype=np.float32), None


class MujocoGame(JudgedGame):
    """A batch of one game. A subclass gives the rules, and may extend the scene, the start and the observation."""

    seats: tuple[str, str]
    usual_victim = 0
    symmetric = False
    ground_z = 0.0
    screening_physics = REFERENCE

    def __init__(self, arena: MujocoArena, size: int, physics: Physics, threads: int) -> None:
        _silence_mujoco()
        self.spec, self.scene, self.size, self.physics = arena.spec, arena.scene, size, physics
        self.model = self._build().compile()
        physics.configure(self.model, self.scene.action_seconds)
        # Keeping each simulation's workspace changes no result. It speeds up Euler's short steps, and slows RK4's.
        self.batch = Batch(self.model, size, min(threads, size), persistent=physics.is_euler)
        self.elapsed = np.zeros(size, dtype=int)
        self._last_rewards = np.zeros((size, 2))

        body = self.scene.body
        self._torso = [self.model.body(f"{seat}/torso").id for seat in range(2)]
        self._centres = self.batch.bind("subtree_com")
        self._controls = self.batch.bind("ctrl")
        self._qpos, self._qvel = self.batch.bind("qpos"), self.batch.bind("qvel")
        first_position = self.model.joint("0/root").qposadr[0]
        self.poses = self._qpos[:, first_position:].reshape(size, 2, body.positions)
        """This is a live view of each body's `qpos`, with shape (size, seats, positions)."""
        self.velocities = self._qvel[:, -2 * body.velocities :].reshape(size, 2, body.velocities)
        self._simulation = BatchSimulation(self.batch, self.model, arena.instruments or Instruments())
        self._senses = {name: self._by_seat(name) for name in body.senses}
        if self.scene.senses_touch:
            self._touches = self.batch.sensor("touch").data[:, 0]

    @property
    def bodies(self) -> MujocoGame:
        return self

    @property
    def simulation(self) -> BatchSimulation:
        return self._simulation

    def snapshot(self, row: int) -> Snapshot:
        return Snapshot(
            np.array(self._qpos[row]), self.elapsed[row] * self.scene.action_seconds, self._simulation.forces(row)
        )

    def model_of(self, row: int) -> Any:
        return self.batch.get_model(row)

    def _by_seat(self, name: str) -> Array:
        """Returns a live (size, seats, values) view of a MuJoCo array, in which the two bodies come last."""
        values: Array = self.batch.bind(name)
        per_seat = LINKS if values.ndim == 3 else self.scene.body.velocities
        return values[:, -2 * per_seat :].reshape(self.size, 2, -1)

    def reset(self, rows: Rows, seeds: Sequence[int]) -> None:
        self.batch.reset(rows, stage=mujoco.mjtStage.mjSTAGE_NONE)
        for row, seed in zip(rows, seeds, strict=True):
            random = np.random.default_rng(seed)
            self._qpos[row] += random.uniform(-0.1, 0.1, self.model.nq)
            self._qvel[row] = random.normal(0, 0.1, self.model.nv)
            self._place(row, random)
        self.elapsed[rows] = self._last_rewards[rows] = 0
        self.batch.forward(rows)

    def step(self, rows: Rows, actions: Sequence[Array]) -> Step:
        self._controls[rows] = np.concatenate(actions, axis=1)
        with contextlib.suppress(SimulationError):  # `status` names the rows, and the others ran to the end.
            self.batch.step(rows, self.physics.substeps, self.physics.last_stage)
        self.elapsed[rows] += 1

        # On a NaN MuJoCo restarts the simulation and carries on, so its warning counters are the only sign.
        diverged = self.batch.warning[rows, :, 1].any(axis=1) | (self.batch.status[rows] != 0)
        diverged |= np.abs(self._qvel[rows]).max(axis=1) > RUNAWAY_SPEED
        over, winner = self._judge(rows)
        winner[diverged] = NOBODY
        rewards = self._last_rewards[rows] = win_or_loss(winner)
        return Step(rewards, winner, over & ~diverged, np.zeros(len(rows), dtype=bool), diverged)

    def observe(self, seat: int, rows: Rows) -> Array:
        return np.concatenate(self._observe(seat, rows), axis=1, dtype=np.float32)

    @classmethod
    def mask(cls, scene: Scene, seat: int, observations: Array) -> Array:
        masked = observations.copy()
        where = cls.layout(scene).opponent_pose
        masked[:, where] = scene.default_pose(1 - seat)[where.start - where.stop :]
        return masked

    def original_rewards(self, rows: Rows, step: Step) -> Array:
        return WIN_REWARD * step.rewards

    def likely_winner(self, rows: Rows, learner: int) -> Array:
        """Returns the seat that has as good as won, or `NOBODY`. Training may end the episode at that point."""
        return np.full(len(rows), NOBODY)

    def ended_early(self, rows: Rows, step: Step, learner: int, if_decided: bool, if_fallen: bool) -> Step:
        winner = np.where(step.done, step.winner, self.likely_winner(rows, learner)) if if_decided else step.winner
        if if_fallen:
            has_fallen = ~step.done & (winner == NOBODY) & (self.posture(learner, rows) == 0)
            winner = np.where(has_fallen, 1 - learner, winner)
        terminated = step.terminated | (winner != NOBODY)
        return step._replace(rewards=win_or_loss(winner), winner=winner, terminated=terminated)

    def unseen(self, seat: int, rows: Rows) -> Array:
        """Returns the velocities of the opponent and of any ball, and the elapsed steps."""
        others = self._qvel[rows, : -2 * self.scene.body.velocities], self.velocities[rows, 1 - seat]
        return np.concatenate([*others, self.elapsed[rows, None]], axis=1, dtype=np.float32)

    def gain(self, seat: int, rows: Rows) -> Array:
        return -self.lead(rows) if seat else self.lead(rows)

    def returns(self, seat: int, rows: Rows) -> Array:
        return np.asarray(self._last_rewards[rows, seat])

    def posture(self, seat: int, rows: Rows) -> Array:
        body, height = self.scene.body, self.poses[rows, seat, 2] - self.ground_z
        return np.asarray(((height - body.fallen_height) / (body.standing_height - body.fallen_height)).clip(0, 1))

    def touching(self, rows: Rows) -> Bools:
        return np.asarray(self._touches[rows] > 0)

    def pace(self, seat: int, rows: Rows) -> Array:
        way = self._destination(seat, rows) - self.poses[rows, seat, :2]
        way /= np.linalg.norm(way, axis=1, keepdims=True).clip(min=1)  # Speed counts for less in the last metre.
        return np.asarray(((way * self.velocities[rows, seat, :2]).sum(axis=1) / self.scene.body.pace).clip(max=1))

    @abstractmethod
    def _destination(self, seat: int, rows: Rows) -> Array:
        """Returns the xy position that the dense reward draws `seat` towards, with shape (rows, 2)."""

    @abstractmethod
    def lead(self, rows: Rows) -> Array:
        """Returns how well seat 0 is doing, roughly from -1 to 1."""

    @classmethod
    def layout(cls, scene: Scene) -> Layout:
        body = scene.body
        opponent = body.positions + body.sense_size
        end = opponent + body.positions
        internals = slice(body.positions + body.velocities, opponent)
        joints = slice(end - body.motors, end)
        return Layout(end, slice(0, body.positions), internals, slice(opponent, end), slice(end, end), joints)

    def _build(self) -> mujoco.MjSpec:
        return build_scene(self.scene)

    def _place(self, row: int, random: np.random.Generator) -> None:
        """Randomises the initial positions that are special to this game. `reset` has already added noise."""

    def _observe(self, seat: int, rows: Rows) -> list[Array]:
        return [self.poses[rows, seat], *self._sense(seat, rows), self.poses[rows, 1 - seat]]

    @abstractmethod
    def _judge(self, rows: Rows) -> Outcome: ...

    def _sense(self, seat: int, rows: Rows) -> list[Array]:
        *motion, contact_forces = (values[rows, seat] for values in self._senses.values())
        return [*motion, contact_forces.clip(-1, 1)]

    def _heights(self, rows: Rows) -> Array:
        """Returns the heights of the torsos, with shape (seats, rows)."""
        return np.asarray(self.poses[rows, :, 2].T)

    def _centre_x(self, seat: int, rows: Rows) -> Array:
        return np.asarray(self._centres[rows, self._torso[seat], 0])

    def _time_up(self, rows: Rows) -> Bools:
        return np.asarray(self.elapsed[rows] >= TIME_LIMIT)


def _silence_mujoco() -> None:
    """Stops MuJoCo from printing warnings and leaving a log file. The package reports divergence itself."""
    config = mujoco.MjLogConfig.get()
    config.logto_console = config.logto_file = False
    config.set()
