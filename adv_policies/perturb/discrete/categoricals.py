"""Gives a model the columns that it was fitted on as pandas categories, a type that a CSV file cannot record."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from adv_policies.perturb.discrete.records import with_values

Categories = Mapping[Any, pd.CategoricalDtype]


def text_columns(frame: pd.DataFrame) -> list[Any]:
    return [name for name in frame if frame[name].dtype.kind == "O"]


def fitted_as_categories(model: Any, frame: pd.DataFrame) -> list[Any]:
    """Returns the columns that a LightGBM or XGBoost model took as categories. Other models have no such columns."""
    xgboost = model.get_booster() if hasattr(model, "get_booster") else None
    if types := getattr(model, "feature_types", None) or getattr(xgboost, "feature_types", None):
        return [name for name, kind in zip(frame, types, strict=False) if kind == "c"]
    booster = getattr(model, "booster_", model)
    if not (stored := getattr(booster, "pandas_categorical", None)):
        return []
    # LightGBM keeps the values of each such column but not its name, and it declares only the unordered ones.
    declared = booster.params.get("categorical_column") or booster.params.get("categorical_feature") or ()
    texts, names = text_columns(frame), frame.columns.tolist()

    def likelihood(name: Any) -> tuple[bool, bool, float]:
        seen = set(frame[name].dropna().unique())
        overlap = max(len(seen & set(known)) / max(len(seen | set(known)), 1) for known in stored)
        return name in texts, overlap > 0 and names.index(name) in list(declared), overlap

    return sorted(names, key=likelihood, reverse=True)[: len(stored)]


def text_categories(model: Any, depth: int = 8) -> Iterator[set[str]]:
    """Yields the values of each column of texts that LightGBM, or an encoder inside a pipeline, was fitted on."""
    fields = vars(model) if hasattr(model, "get_params") or hasattr(model, "pandas_categorical") else {}
    stored = fields.get("pandas_categorical") or fields.get("categories_") or ()
    parts = model if isinstance(model, list | tuple) else list(fields.values())
    yield from filter(None, ({x for x in values if isinstance(x, str)} for values in stored))
    for part in parts[:100] if depth else ():
        yield from text_categories(part, depth - 1)


def categories_of(frame: pd.DataFrame, names: list[Any]) -> Categories:
    """Returns each column's categories in the whole table, so that a value has the same code in every batch."""
    return {name: pd.CategoricalDtype(frame[name].astype("category").cat.categories) for name in names}


def with_categories(categories: Categories, frame: pd.DataFrame) -> pd.DataFrame:
    plain = (name for name in categories if not isinstance(frame[name].dtype, pd.CategoricalDtype))
    return frame.astype({name: with_values(categories[name], frame[name]) for name in plain}) if categories else frame
