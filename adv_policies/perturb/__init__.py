"""Attacks that edit a model's input. Each is an objective, a space and a search, run by one driver."""

from adv_policies.perturb.boundary import DeepFool
from adv_policies.perturb.classifiers import Classification
from adv_policies.perturb.driver import Objective, Reading, Result, Search, Space, attack
from adv_policies.perturb.evaluation import Evaluation, evaluate
from adv_policies.perturb.explanations import Explanation
from adv_policies.perturb.grad_cam import GradCam
from adv_policies.perturb.gradient import APGD, PGD
from adv_policies.perturb.presets import (
    adversarial_batch,
    apgd,
    deepfool,
    fgsm,
    move_explanation,
    pgd,
    square,
    transfer,
)
from adv_policies.perturb.queries import Square
from adv_policies.perturb.random_models import RandomClassification
from adv_policies.perturb.spaces import Ball

__all__ = [
    "APGD",
    "PGD",
    "Ball",
    "Classification",
    "DeepFool",
    "Evaluation",
    "Explanation",
    "GradCam",
    "Objective",
    "RandomClassification",
    "Reading",
    "Result",
    "Search",
    "Space",
    "Square",
    "adversarial_batch",
    "apgd",
    "attack",
    "deepfool",
    "evaluate",
    "fgsm",
    "move_explanation",
    "pgd",
    "square",
    "transfer",
]
