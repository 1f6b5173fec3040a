"""Parses the formulas of derived columns, such as `debt / income`, which may only do arithmetic."""

import ast
import re
from functools import partial
from typing import Any

import pandas as pd

from adv_policies.perturb.discrete.records import Formula
from adv_policies.runs.errors import UserError
from adv_policies.runs.naming import is_import_name, resolve_function

LONGEST = 2000
ARITHMETIC = ast.Expression, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Name, ast.Constant
SIGNS = ast.operator, ast.unaryop, ast.cmpop, ast.Load
QUOTED_NAME = re.compile(r"`[^`]*`")


def formula_of(column: str, given: Any) -> Formula:
    """Returns a function of the frame, which may be given as arithmetic on its columns."""
    if not isinstance(given, str) or is_import_name(given):
        return resolve_function("formula", given).value  # type: ignore[no-any-return]
    if len(given) > LONGEST:
        raise UserError(f"derived.{column} has over {LONGEST:,} characters, which is the limit. Give module:function.")
    placeholders = {name: f"_quoted_{number}_" for number, name in enumerate(QUOTED_NAME.findall(given))}
    try:
        tree = ast.parse(QUOTED_NAME.sub(lambda found: placeholders[found[0]], given.strip()), mode="eval")
        if all(isinstance(node, ARITHMETIC + SIGNS) for node in ast.walk(tree)):
            text = ast.unparse(_with_floats(tree))
            for name, placeholder in placeholders.items():
                text = text.replace(placeholder, name)
            return partial(_evaluated, text, f"derived.{column}={given}")
    except SyntaxError, RecursionError, MemoryError, OverflowError:
        pass
    raise UserError(f"derived.{column} must be arithmetic on columns, such as debt / `net income`, or module:function.")


def _with_floats(tree: ast.AST) -> ast.AST:
    """Makes the integers in powers and products floats, so that a huge result fails at once and takes no memory."""
    for node in ast.walk(tree):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow | ast.Mult):
            for inner in ast.walk(node):
                if isinstance(inner, ast.Constant) and isinstance(inner.value, int):
                    inner.value = float(inner.value)
    return tree


def _evaluated(formula: str, as_given: str, frame: pd.DataFrame) -> Any:
    try:
        return frame.eval(formula, engine="python", local_dict={}, global_dict={})
    except OverflowError:
        raise UserError(f"Cannot work out {as_given}: the result is too large for a number.") from None
    except Exception as error:  # pandas fails in many ways, even with AttributeError for a wrong type.
        raise UserError(f"Cannot work out {as_given} from these columns: {error}.") from error
