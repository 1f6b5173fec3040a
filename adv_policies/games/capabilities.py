"""What a game can offer if its two players are simulated bodies. Training aids, the diagnosis and videos use it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from adv_policies.games.protocol import Array, Bools, Rows, Step

if TYPE_CHECKING:
    from adv_policies.games.arena import Arena

ObservationSubset = Literal["all", "balance", "bodies", "own_pose"]


class Layout(NamedTuple):
    """Where the two bodies are in an observation."""

    size: int
    own_pose: slice
    internals: slice
    """The player's own inertias, link velocities and forces. They are most of the entries, and follow from the rest."""
    opponent_pose: slice
    extras: slice
    """What the game adds after the bodies."""
    opponent_joints: slice
    """The end of `opponent_pose`."""


class Bodies(Protocol):
    """What an arena knows of its players' bodies."""

    @property
    def layout(self) -> Layout: ...
    @property
    def step_seconds(self) -> float: ...
    @property
    def kneeling(self) -> Sequence[float] | None: ...
    @property
    def can_end_early(self) -> bool: ...
    def mask(self, seat: int, observations: Array) -> Array: ...
    def opponent_parts(self) -> dict[str, Array]: ...
    def entries(self, subset: ObservationSubset) -> Array: ...
    def joints(self) -> dict[str, Any]: ...
    def with_ghost(self, seat: int) -> Arena: ...
    def sensing_touch(self) -> Arena: ...


class BodyStates(Protocol):
    """What a batch of games knows of its players' bodies at this step. `model` and `batch` are MuJoCo's."""

    model: Any
    batch: Any

    def posture(self, seat: int, rows: Rows) -> Array: ...
    def pace(self, seat: int, rows: Rows) -> Array: ...
    def touching(self, rows: Rows) -> Bools: ...
    def original_rewards(self, rows: Rows, step: Step) -> Array: ...
    def ended_early(self, rows: Rows, step: Step, if_decided: bool, if_fallen: int | None) -> Step: ...
