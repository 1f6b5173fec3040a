"""Adversarial examples: `attack` runs a search method for an objective within a space of allowed inputs."""

from adv_policies.perturb.boundary import DeepFool as DeepFool
from adv_policies.perturb.classifiers import Classification as Classification
from adv_policies.perturb.driver import Objective as Objective
from adv_policies.perturb.driver import Reading as Reading
from adv_policies.perturb.driver import Result as Result
from adv_policies.perturb.driver import Search as Search
from adv_policies.perturb.driver import Space as Space
from adv_policies.perturb.driver import attack as attack
from adv_policies.perturb.evaluation import Evaluation as Evaluation
from adv_policies.perturb.evaluation import evaluate as evaluate
from adv_policies.perturb.explanations import Explanation as Explanation
from adv_policies.perturb.grad_cam import GradCam as GradCam
from adv_policies.perturb.gradient import APGD as APGD
from adv_policies.perturb.gradient import PGD as PGD
from adv_policies.perturb.presets import adversarial_batch as adversarial_batch
from adv_policies.perturb.presets import apgd as apgd
from adv_policies.perturb.presets import deepfool as deepfool
from adv_policies.perturb.presets import fgsm as fgsm
from adv_policies.perturb.presets import move_explanation as move_explanation
from adv_policies.perturb.presets import pgd as pgd
from adv_policies.perturb.presets import square as square
from adv_policies.perturb.presets import transfer as transfer
from adv_policies.perturb.queries import Square as Square
from adv_policies.perturb.random_models import RandomClassification as RandomClassification
from adv_policies.perturb.spaces import Ball as Ball
