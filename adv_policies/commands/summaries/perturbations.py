"""What the perturb commands print."""

from collections import Counter
from pathlib import Path

from adv_policies.commands.summaries.tables import Given, Result, table

EDITS_SHOWN = 5
RANDOM_MODEL = (
    "The model is random. Accuracy is over repeated queries, and a broken picture fools two in three or more."
)


def images(result: Result, out: Path, given: Given) -> str:
    rows = [
        (f"{x['eps']:.3g}", f"{x['successes']} of {result['samples']}", f"{x['accuracy']:.1%}") for x in result["sweep"]
    ]
    signs = result["masked_gradients"]
    return "\n".join(
        [
            f"Clean accuracy: {result['clean_accuracy']:.1%} of {result['images']:,} pictures",
            table([(f"eps ({result['norm']})", f"Broken by {result['method']}", "Accuracy"), *rows]),
            *([RANDOM_MODEL] if result.get("random") else []),
            *(["The true accuracy may be far lower:", *signs] if signs else []),
            *(["One method can overstate accuracy. method=ensemble checks for masked gradients."] * (signs is None)),
            f"Figures: {' '.join(str(out / name) for name in result['figures'])}",
            f"Result: {out / 'result.json'}",
        ]
    )


def unfinished(result: Result, out: Path, given: Given) -> str:
    left = f"{result['parts_left']:,} of the {result['parts']:,} parts are left to other shards"
    return f"Shard {given['shard']} is done, and {left}. The last to end writes {out / 'result.json'}."


def edits(result: Result, out: Path, given: Given) -> str:
    counts = result["by_class"] | {"All": result}
    classes = [
        (name, f"{x['successes']:,} of {x['samples']:,}", f"{x['successes'] / max(x['samples'], 1):.1%}")
        for name, x in counts.items()
    ]
    lengths = ", ".join(f"{count:,} with {number}" for number, count in result["by_edits"].items())
    commonest = [(f"{count:,}", words) for words, count in result["top_edits"].items()][:EDITS_SHOWN]
    return "\n".join(
        [
            f"Clean accuracy: {result['clean_accuracy']:.1%} of {result['rows']:,} rows",
            table([("Class", "Broken", ""), *classes]),
            f"By the number of edits: {lengths}. The model was asked about {result['model_queries']:,} inputs.",
            *(["The edits in most successes:", table(commonest)] if commonest else []),
            f"Edited rows: {out / result['adversarial']}",
            f"Their edits in words: {out / result['records']}",
            f"Result: {out / 'result.json'}",
        ]
    )


def audio(result: Result, out: Path, given: Given) -> str:
    rows = [
        (name, f"{x['successes']:,} of {x['samples']:,}") for name, x in (result["by_class"] | {"All": result}).items()
    ]
    medians = ", ".join(f"{name} {value:.3g}" for name, value in result["medians"].items() if value is not None)
    reasons = Counter(result["skipped"].values())
    return "\n".join(
        [
            *([] if result["clean_accuracy"] is None else [f"Clean accuracy: {result['clean_accuracy']:.1%}"]),
            table([("Class", f"Map of {result['layer']} moved, prediction kept"), *rows]),
            *([f"Medians: {medians}"] if medians else []),
            *(f"Skipped {count:,} of {result['files']:,} files: {reason}." for reason, count in reasons.items()),
            f"Sounds, maps and pictures: {out / 'samples'}",
            f"Result: {out / 'result.json'}",
        ]
    )
