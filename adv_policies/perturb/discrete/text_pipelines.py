"""Calls a Hugging Face transformers text classifier, together with its tokenizer, on lists of texts."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np

from adv_policies.perturb.adapters import label_names
from adv_policies.perturb.discrete.records import Array
from adv_policies.runs.devices import on_device
from adv_policies.runs.errors import UserError
from adv_policies.runs.isolation import evaluating


def is_pipeline(model: Any) -> bool:
    return hasattr(model, "task") and hasattr(model, "tokenizer")


def takes_tokens(model: Any) -> bool:
    return getattr(model, "main_input_name", None) == "input_ids" and hasattr(model, "name_or_path")


def pipeline_of(model: Any) -> Any:
    """Returns a pipeline of a model and the tokenizer that was saved beside it."""
    from transformers import AutoTokenizer, TextClassificationPipeline  # Imported late, as it is optional.

    if not type(model).__name__.endswith("ForSequenceClassification") and not hasattr(model, "num_labels"):
        raise UserError(f"The model is a {type(model).__name__}. Load it with AutoModelForSequenceClassification.")
    advice = "Give a text-classification pipeline, or a features function that calls your tokenizer."
    try:
        tokenizer = AutoTokenizer.from_pretrained(model.name_or_path, trust_remote_code=False)
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"The model has no tokenizer beside it. {advice}") from error
    # Where a folder has no tokenizer's files, the library makes one that knows only the special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise UserError(f"The model has no tokenizer beside it. {advice}")
    with evaluating(model):
        return TextClassificationPipeline(model=model, tokenizer=tokenizer, device=model.device)


class TextPipeline:
    """Calls a text-classification pipeline, and returns its logits in the order of the model's outputs."""

    def __init__(self, pipeline: Any, device: str) -> None:
        if not any(kind.__name__ == "TextClassificationPipeline" for kind in type(pipeline).__mro__):
            raise UserError(f"The model is a pipeline for {pipeline.task}, not for text-classification.")
        self._pipeline = copy(pipeline)
        self._pipeline.model = on_device(pipeline.model, device)
        if self._pipeline.model is not pipeline.model:
            self._pipeline.device = self._pipeline.model.device
        self.labels = label_names(pipeline.model) or []
        # A decoder such as GPT-2 may have no padding token, and then it takes one text at a time.
        self._can_pad = None not in (pipeline.tokenizer.pad_token_id, getattr(pipeline.model.config, "pad_token_id", 0))
        self._options: dict[str, Any] = {"top_k": None, "function_to_apply": "none"}
        self._options |= {} if "truncation" in pipeline._preprocess_params else {"truncation": True}

    def __call__(self, texts: Sequence[str]) -> Array:
        if not all(isinstance(text, str) for text in texts) or hasattr(texts, "columns"):
            raise UserError("A transformers model takes texts. Use perturb text, or give features that returns them.")
        self._pipeline.call_count = 0  # After ten calls on a GPU, it would warn at each that a dataset is quicker.
        with evaluating(self._pipeline.model):
            answers = self._pipeline(list(texts), batch_size=len(texts) if self._can_pad else 1, **self._options)
        by_label = ({entry["label"]: entry["score"] for entry in answer} for answer in answers)
        logits = np.array([[scores[label] for label in self.labels] for scores in by_label])
        return np.column_stack([np.zeros_like(logits), logits]) if len(self.labels) == 1 else logits
