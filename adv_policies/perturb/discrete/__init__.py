"""Attacks on inputs that have no gradient: rows of a table, strings, and any kind that a user defines."""

from adv_policies.perturb.discrete.attack import Edited, edit
from adv_policies.perturb.discrete.kinds import Category, Kind, Number, OneHot, Text
from adv_policies.perturb.discrete.png import PngChunks

__all__ = ["Category", "Edited", "Kind", "Number", "OneHot", "PngChunks", "Text", "edit"]
