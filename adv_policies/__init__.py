"""Find the opponent that breaks a reinforcement-learning policy."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from adv_policies.games.parallel import parallel_env
    from adv_policies.policies.loading import load_policy
    from adv_policies.runs.errors import UserError
    from adv_policies.training.envs import adversary_env, adversary_vec_env
    from adv_policies.workflows.attack import attack
    from adv_policies.workflows.harden import harden
    from adv_policies.workflows.score import score
    from adv_policies.workflows.selfplay import selfplay
    from adv_policies.workflows.video import video
    from adv_policies.workflows.zoo import zoo

__all__ = [
    "UserError",
    "adversary_env",
    "adversary_vec_env",
    "attack",
    "harden",
    "load_policy",
    "parallel_env",
    "score",
    "selfplay",
    "video",
    "zoo",
]

# Imported on first use: torch alone takes longer to load than `--help` may take to answer.
_MODULES = {
    "UserError": "runs.errors",
    "adversary_env": "training.envs",
    "adversary_vec_env": "training.envs",
    "attack": "workflows.attack",
    "harden": "workflows.harden",
    "load_policy": "policies.loading",
    "parallel_env": "games.parallel",
    "score": "workflows.score",
    "selfplay": "workflows.selfplay",
    "video": "workflows.video",
    "zoo": "workflows.zoo",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
