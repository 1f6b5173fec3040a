"""The extra interface of a game whose two players are simulated bodies. Training, the diagnosis and videos use it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from adv_policies.games.protocol import Array, Bools, Rows, Step

if TYPE_CHECKING:
    from adv_policies.games.arena import Arena

ObservationSubset = Literal["all", "balance", "bodies", "own_pose"]


class Layout(NamedTuple):
    """The positions of the two bodies' entries in a flat observation."""

    size: int
    own_pose: slice
    internals: slice
    """The player's own inertias, link velocities and forces. They are most of the entries, and follow from the rest."""
    opponent_pose: slice
    extras: slice
    """The entries that the game adds after the bodies, such as the position of the ball."""
    opponent_joints: slice
    """The opponent's joint angles, which are the last entries of `opponent_pose`."""


class Bodies(Protocol):
    """The description of the players' bodies, which is the same in every episode. `Arena.bodies` returns it."""

    @property
    def layout(self) -> Layout:
        """Returns the positions of the two bodies' entries in an observation."""

    @property
    def step_seconds(self) -> float:
        """Returns the simulated time that one step of the game takes."""

    @property
    def kneeling(self) -> Sequence[float] | None:
        """Returns the action that bends a humanoid's knees. The action is empty for other bodies."""

    @property
    def can_end_early(self) -> bool:
        """Returns whether the game can tell that a player has as good as won before the episode ends."""

    def mask(self, seat: int, observations: Array) -> Array:
        """Returns the observations as `seat` would see them if its opponent were frozen in the default pose."""

    def opponent_parts(self) -> dict[str, Array]:
        """Returns the indices of the entries that `mask` changes, grouped under names such as "position" and "legs"."""

    def entries(self, subset: ObservationSubset) -> Array:
        """Returns the indices of a named subset of an observation."""

    def roots(self) -> Array:
        """Returns the indices of the entries for the pose and velocity of each torso, and of the game's extras."""

    def joints(self) -> dict[str, Any]:
        """Returns the indices of the motors' joint `angles` and `speeds` in an observation, and the `rest` angles."""

    def with_ghost(self, seat: int) -> Arena:
        """Returns an arena in which the body of `seat` floats where it starts, and collides with nothing."""

    def sensing_touch(self) -> Arena:
        """Returns an arena with the contact sensor that `BodyStates.touching` reads."""


class BodyStates(Protocol):
    """The current state of the bodies in a batch of games. `model` and `batch` are MuJoCo's objects."""

    model: Any
    batch: Any

    def posture(self, seat: int, rows: Rows) -> Array:
        """Returns how upright `seat` is, from 0 when it has fallen to 1 when it stands tall."""

    def pace(self, seat: int, rows: Rows) -> Array:
        """Returns the speed of `seat` towards its destination, as a fraction of the target speed and at most 1."""

    def touching(self, rows: Rows) -> Bools:
        """Returns whether the two bodies touch. The arena must come from `Bodies.sensing_touch`."""

    def original_rewards(self, rows: Rows, step: Step) -> Array:
        """Returns the sparse rewards of Bansal et al. (2018) for the step just taken, with shape (rows, seats)."""

    def ended_early(self, rows: Rows, step: Step, learner: int, if_decided: bool, if_fallen: bool) -> Step:
        """Returns `step`, also ending the episodes that are as good as won or in which the learner has fallen."""
