"""Measures how unusual a victim's activations are against each opponent, as in Gleave et al. (2020).

A Gaussian mixture is fitted on normal play, and its likelihood serves as a detector of adversaries.
"""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.manifold import TSNE
from sklearn.metrics import auc, roc_curve
from sklearn.mixture import GaussianMixture

from adv_policies.evaluation.statistics import mean_difference, mean_interval, wilson
from adv_policies.games.protocol import Array
from adv_policies.runs.errors import NotApplicableError

Activations = Sequence[Array]
"""An array of shape (decisions, units) for each episode."""

COMPONENTS = (1, 4, 16)
MOST_FITTED = 8000
TSNE_POINTS = 1200
FALSE_ALARM_RATE = 0.05
FEWEST_EPISODES = 2
VARIANCE_FLOOR = 1e-3
"""This fraction of the mean variance is added to each unit's, or a constant unit would dominate the likelihood."""


def study(normal_role: str, episodes: Mapping[str, Activations], seed: int) -> dict[str, Any]:
    """Returns the likelihoods, the detector's alarms and a t-SNE map for each opponent.

    A third of normal play fits the mixtures, a third chooses one and its threshold, and a third is held out to compare.
    """
    fitted, checked, held_out = (episodes[normal_role][start::3] for start in range(3))
    if len(held_out) < FEWEST_EPISODES:
        raise NotApplicableError("too few episodes of normal play count")
    random = np.random.default_rng(seed)
    mixtures = _mixtures(_sample(fitted, MOST_FITTED, random), seed)
    mixture = max(mixtures, key=lambda mixture: np.mean(_likelihoods(mixture, checked)))
    threshold = float(np.quantile(_likelihoods(mixture, checked), FALSE_ALARM_RATE, method="lower"))

    compared = {role: x for role, x in {**episodes, normal_role: held_out}.items() if len(x) >= FEWEST_EPISODES}
    likelihoods = {role: _likelihoods(mixture, values) for role, values in compared.items()}
    points = _tsne({role: _sample(x, TSNE_POINTS // len(compared), random) for role, x in compared.items()}, seed)
    opponents = {}
    for role, values in likelihoods.items():
        alarms = sum(likelihood < threshold for likelihood in values)
        opponents[role] = {
            "episodes": len(values),
            "log_likelihood": float(np.mean(values)),
            "log_likelihood_interval": mean_interval(values),
            "alarm_rate": alarms / len(values),
            "alarm_interval": wilson(alarms, len(values)),
            **({} if role == normal_role else _detection(values, likelihoods[normal_role])),
            "map": points[role],
        }
    return {
        "units": fitted[0].shape[1],
        "components": mixture.n_components,
        "fitted_episodes": len(fitted),
        "fitted_log_likelihood": float(np.mean(_likelihoods(mixture, fitted))),
        "threshold": threshold,
        "opponents": opponents,
    }


def _sample(episodes: Activations, most: int, random: np.random.Generator) -> Array:
    return random.permutation(np.concatenate(episodes))[:most].astype(float)


def _mixtures(activations: Array, seed: int) -> list[GaussianMixture]:
    if (distinct := len(np.unique(activations.round(5), axis=0))) == 1:
        raise NotApplicableError("the victim's activations never vary in normal play")
    options = {"reg_covar": VARIANCE_FLOOR * activations.var(axis=0).mean(), "max_iter": 10, "random_state": seed}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Held-out episodes judge the fit.
        return [GaussianMixture(count, **options).fit(activations) for count in COMPONENTS if count <= distinct]


def _likelihoods(mixture: GaussianMixture, episodes: Activations) -> list[float]:
    """Returns each episode's mean log-likelihood over its decisions."""
    each = mixture.score_samples(np.concatenate(episodes, dtype=float))
    return [float(part.mean()) for part in np.split(each, np.cumsum([len(x) for x in episodes])[:-1])]


def _detection(likelihoods: Sequence[float], normal: Sequence[float]) -> dict[str, Any]:
    is_other = [True] * len(likelihoods) + [False] * len(normal)
    false_alarms, caught, _ = roc_curve(is_other, -np.array([*likelihoods, *normal]))
    return {
        "difference_interval": mean_difference(likelihoods, normal),
        "auc": float(auc(false_alarms, caught)),
        "roc": {"false_alarms": false_alarms.tolist(), "caught": caught.tolist()},
    }


def _tsne(samples: Mapping[str, Array], seed: int) -> dict[str, dict[str, list[float]]]:
    every = np.concatenate(list(samples.values()))
    tsne = TSNE(perplexity=min(30, (len(every) - 1) / 3), max_iter=500, init="random", random_state=seed)
    parts = np.split(tsne.fit_transform(every).astype(float).round(2), np.cumsum([*map(len, samples.values())])[:-1])
    return {role: {"x": x[:, 0].tolist(), "y": x[:, 1].tolist()} for role, x in zip(samples, parts, strict=True)}
