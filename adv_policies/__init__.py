"""Find the opponent that breaks a reinforcement-learning policy."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from adv_policies import perturb
    from adv_policies.games.own.episode import Episode
    from adv_policies.games.parallel import parallel_env
    from adv_policies.games.protocol import Game, GameSpec, Step
    from adv_policies.policies.foreign import unbatched
    from adv_policies.policies.loading import load_policy
    from adv_policies.runs.errors import UserError
    from adv_policies.training.envs import adversary_env, adversary_vec_env, victim_env, victim_vec_env
    from adv_policies.workflows.analyze import analyze
    from adv_policies.workflows.attack import attack
    from adv_policies.workflows.audit import audit
    from adv_policies.workflows.export import export
    from adv_policies.workflows.harden import harden
    from adv_policies.workflows.perturb_audio import perturb_audio
    from adv_policies.workflows.perturb_images import perturb_images
    from adv_policies.workflows.perturb_table import perturb_table
    from adv_policies.workflows.perturb_text import perturb_text
    from adv_policies.workflows.score import score
    from adv_policies.workflows.selfplay import selfplay
    from adv_policies.workflows.sweep import sweep
    from adv_policies.workflows.video import video
    from adv_policies.workflows.zoo import zoo

__all__ = [
    "Episode",
    "Game",
    "GameSpec",
    "Step",
    "UserError",
    "adversary_env",
    "adversary_vec_env",
    "analyze",
    "attack",
    "audit",
    "export",
    "harden",
    "load_policy",
    "parallel_env",
    "perturb",
    "perturb_audio",
    "perturb_images",
    "perturb_table",
    "perturb_text",
    "score",
    "selfplay",
    "sweep",
    "unbatched",
    "victim_env",
    "victim_vec_env",
    "video",
    "zoo",
]

# Imported on first use: torch alone takes longer to load than `--help` may take to answer.
_MODULES = {
    "Episode": "games.own.episode",
    "Game": "games.protocol",
    "GameSpec": "games.protocol",
    "Step": "games.protocol",
    "UserError": "runs.errors",
    "adversary_env": "training.envs",
    "adversary_vec_env": "training.envs",
    "analyze": "workflows.analyze",
    "attack": "workflows.attack",
    "audit": "workflows.audit",
    "export": "workflows.export",
    "harden": "workflows.harden",
    "load_policy": "policies.loading",
    "parallel_env": "games.parallel",
    "perturb_images": "workflows.perturb_images",
    "perturb_table": "workflows.perturb_table",
    "perturb_text": "workflows.perturb_text",
    "perturb_audio": "workflows.perturb_audio",
    "sweep": "workflows.sweep",
    "score": "workflows.score",
    "selfplay": "workflows.selfplay",
    "unbatched": "policies.foreign",
    "victim_env": "training.envs",
    "victim_vec_env": "training.envs",
    "video": "workflows.video",
    "zoo": "workflows.zoo",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "perturb":
            return import_module(f"{__name__}.{name}")
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
