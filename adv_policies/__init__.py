"""Find the opponent that breaks a reinforcement-learning policy."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from adv_policies import perturb
    from adv_policies.api.analyze import analyze
    from adv_policies.api.attack import attack
    from adv_policies.api.audit import audit
    from adv_policies.api.envs import adversary_env, adversary_vec_env, victim_env, victim_vec_env
    from adv_policies.api.export import export
    from adv_policies.api.harden import harden
    from adv_policies.api.perturb_audio import perturb_audio
    from adv_policies.api.perturb_images import perturb_images
    from adv_policies.api.perturb_table import perturb_table
    from adv_policies.api.perturb_text import perturb_text
    from adv_policies.api.score import score
    from adv_policies.api.selfplay import selfplay
    from adv_policies.api.sweep import sweep
    from adv_policies.api.video import video
    from adv_policies.api.zoo import zoo
    from adv_policies.games.external.episode import Episode
    from adv_policies.games.parallel import parallel_env
    from adv_policies.games.protocol import Game, GameSpec, Step
    from adv_policies.policies.external import unbatched
    from adv_policies.policies.loading import load_policy
    from adv_policies.runs.errors import UserError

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
    "Episode": "games.external.episode",
    "Game": "games.protocol",
    "GameSpec": "games.protocol",
    "Step": "games.protocol",
    "UserError": "runs.errors",
    "adversary_env": "api.envs",
    "adversary_vec_env": "api.envs",
    "analyze": "api.analyze",
    "attack": "api.attack",
    "audit": "api.audit",
    "export": "api.export",
    "harden": "api.harden",
    "load_policy": "policies.loading",
    "parallel_env": "games.parallel",
    "perturb_images": "api.perturb_images",
    "perturb_table": "api.perturb_table",
    "perturb_text": "api.perturb_text",
    "perturb_audio": "api.perturb_audio",
    "sweep": "api.sweep",
    "score": "api.score",
    "selfplay": "api.selfplay",
    "unbatched": "policies.external",
    "victim_env": "api.envs",
    "victim_vec_env": "api.envs",
    "video": "api.video",
    "zoo": "api.zoo",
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
