"""Beam search on the HMDA table beside URET's: the same models, rows and edits, a beam of 5 and two edits, one thread.

    PYTHONPATH=FOLDER python -m benchmarks.tables HMDA

FOLDER has URET, from `pip install --no-deps --target FOLDER uret simanneal tqdm`: it brings stray top-level packages.
HMDA has the features.csv.bz2 and approved.csv.bz2 of URET's example.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits
from uret.core.explorers import BeamSearchGraphExplorer
from uret.core.rankers import BruteForce
from uret.transformers.basic import CategoryTransformer

from adv_policies.perturb.discrete import Category, Kind, OneHot, edit

TRAINING_ROWS, ATTACKED_ROWS = 20_000, 100
MODELS = {
    "Logistic regression": make_pipeline(StandardScaler(), LogisticRegression()),
    "Tree": DecisionTreeClassifier(min_samples_leaf=5, random_state=0),
    "Forest": RandomForestClassifier(50, min_samples_leaf=5, random_state=0),
    "Gradient boosting": GradientBoostingClassifier(random_state=0),
    "MLP": make_pipeline(StandardScaler(), MLPClassifier((64, 32), early_stopping=True, random_state=0)),
}


def by_uret(model: object, x: pd.DataFrame, kinds: dict[str, Kind]) -> np.ndarray:
    transformers = []
    for name, kind in kinds.items():
        columns, is_one_hot = (kind.values, True) if isinstance(kind, OneHot) else ([name], False)
        settings = {"categories": len(columns) if is_one_hot else list(kind.values), "is_onehot": is_one_hot}
        transformer = CategoryTransformer([{"name": "CategoryModifier", "init_args": settings}])
        transformers.append([transformer, x.columns.get_indexer(columns).tolist()])
    ranker = BruteForce(transformers, multi_feature_input=True)
    explorer = BeamSearchGraphExplorer(model.predict_proba, ranker, np.atleast_2d, search_size=5, max_depth=2)
    return np.array(explorer.explore(x.to_numpy()))


def main(folder: Path) -> None:
    x, y = pd.read_csv(folder / "features.csv.bz2"), pd.read_csv(folder / "approved.csv.bz2").iloc[:, 0]
    order = np.random.default_rng(0).permutation(len(x))
    (train, test), groups = np.split(order, [TRAINING_ROWS]), {name.split("=")[0] for name in x if "=" in name}
    kinds: dict[str, Kind] = {name: OneHot(list(x.filter(like=f"{name}="))) for name in sorted(groups)}
    kinds |= {name: Category([0, 1]) for name in x.columns[-2:]}
    print("| Model | Search | Broken | Seconds | Times ours |\n|" + "---|" * 5)
    for name, model in MODELS.items():
        model.fit(x.iloc[train], y.iloc[train])
        right = test[:2000][model.predict(x.iloc[test[:2000]]) == y.iloc[test[:2000]]]
        rows, labels = x.iloc[right[:ATTACKED_ROWS]], y.iloc[right[:ATTACKED_ROWS]].to_numpy()
        searches = {
            "Ours, a beam of 5": {"width": 5},
            "URET": None,
            "Ours, by default": {},
            "Exhaustive": {"method": "exhaustive"},
        }
        times = []
        for search, settings in searches.items():
            start = time.perf_counter()
            found = (
                by_uret(model, rows, kinds)
                if settings is None
                else edit(model, rows, labels, kinds, **settings).adversarial
            )
            times.append(time.perf_counter() - start)
            broken = np.mean(model.predict(pd.DataFrame(found, columns=x.columns)) != labels)
            print(f"| {name} | {search} | {broken:.0%} | {times[-1]:.3g} | {times[-1] / times[0]:.3g} |", flush=True)


if __name__ == "__main__":
    # URET is given arrays, which the models take more quickly than frames.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=UserWarning):
        main(Path(sys.argv[1]))
