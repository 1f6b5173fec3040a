"""The summaries that the `perturb` commands print, each as a function that yields its lines."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from adv_policies.commands.summaries.tables import Given, Result, table

EDITS_SHOWN = 5


def images(result: Result, out: Path, given: Given) -> Iterator[str]:
    header = f"eps ({result['norm']})", f"Broken by {result['method']}", "Accuracy"
    samples, signs = result["samples"], result["masked_gradients"]
    rows = [(f"{x['eps']:.3g}", f"{x['successes']} of {samples}", f"{x['accuracy']:.1%}") for x in result["sweep"]]
    yield f"Clean accuracy: {result['clean_accuracy']:.1%} of {result['images']:,} pictures"
    yield table([header, *rows])
    if result.get("random"):
        yield "The model is random. Accuracy is over repeated queries, and a broken picture fools two in three or more."
    if signs:
        yield from ("The true accuracy may be far lower:", *signs)
    elif signs is None:
        yield "One method can overstate accuracy. method=ensemble checks for masked gradients."
    yield f"Figures: {' '.join(str(out / name) for name in result['figures'])}"
    yield f"Result: {out / 'result.json'}"


def unfinished(result: Result, out: Path, given: Given) -> Iterator[str]:
    left = f"{result['parts_left']:,} of the {result['parts']:,} parts are left to other shards"
    yield f"Shard {given['shard']} is done, and {left}. The last to end writes {out / 'result.json'}."


def edits(result: Result, out: Path, given: Given) -> Iterator[str]:
    counts = result["by_class"] | {"All": result}
    classes = [
        (name, f"{x['successes']:,} of {x['samples']:,}", f"{x['successes'] / max(x['samples'], 1):.1%}")
        for name, x in counts.items()
    ]
    lengths = ", ".join(f"{count:,} with {number}" for number, count in result["by_edits"].items())
    commonest = [(f"{count:,}", words) for words, count in result["top_edits"].items()][:EDITS_SHOWN]
    yield f"Clean accuracy: {result['clean_accuracy']:.1%} of {result['rows']:,} rows"
    yield table([("Class", "Broken", ""), *classes])
    yield f"By the number of edits: {lengths}. The model was asked about {result['model_queries']:,} inputs."
    if commonest:
        yield from ("The edits in most successes:", table(commonest))
    yield f"Edited rows: {out / result['adversarial']}"
    yield f"Their edits in words: {out / result['records']}"
    yield f"Result: {out / 'result.json'}"


def audio(result: Result, out: Path, given: Given) -> Iterator[str]:
    counts = result["by_class"] | {"All": result}
    rows = [(name, f"{x['successes']:,} of {x['samples']:,}") for name, x in counts.items()]
    if result["clean_accuracy"] is not None:
        yield f"Clean accuracy: {result['clean_accuracy']:.1%}"
    yield table([("Class", f"Successes at layer {result['layer']}"), *rows])
    if medians := [f"{name} {value:.3g}" for name, value in result["medians"].items() if value is not None]:
        yield f"Medians: {', '.join(medians)}"
    for reason, count in Counter(result["skipped"].values()).items():
        yield f"Skipped {count:,} of {result['files']:,} files: {reason}."
    yield f"Sounds, maps and pictures: {out / 'samples'}"
    yield f"Result: {out / 'result.json'}"
