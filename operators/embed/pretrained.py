"""Find a model, load it, and cut text into batches for it."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Dict, Iterator, List

import huggingface_hub
import torch
import transformers

# One input as its tokenizer gives it: input_ids, and perhaps a mask and token types.
Tokens = Dict[str, List[int]]

# A core is fastest while a batch's activations fit its cache; a GPU wants all it can get.
CPU_BATCH_TOKENS = 512
GPU_BATCH_TOKENS = 16_384

SETTINGS = ["*.json", "*.txt", "*.model", "0_Transformer/*", "*_Dense/*", "*_LayerNorm/*"]
WEIGHTS = ["model*.safetensors", "pytorch_model*.bin"]


@dataclass(frozen=True)
class Source:
    """A model's files on this machine, and how it is to be run."""

    name: str
    folder: Path
    device: str
    dtype: Any

    @classmethod
    def of(cls, context: Any) -> Source:
        torch.set_num_threads(context.threads)
        transformers.logging.disable_progress_bar()
        name = context.params["model"]
        folder = fetch(name)
        if not os.path.isdir(os.path.expanduser(name)):
            context.versions[name] = version_of(folder)
        return cls(name, folder, context.device, getattr(torch, context.params["precision"]))

    def settings(self, name: str) -> Any:
        path = self.folder / name
        return json.loads(path.read_bytes()) if path.exists() else {}

    def load(self, loader: Any) -> tuple[Any, Any]:
        """The tokenizer and the model. Code that comes with a model is never run."""
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False)
        model = loader.from_pretrained(self.folder, dtype=self.dtype, trust_remote_code=False)
        return tokenizer, model.to(self.device).eval()


def fetch(name: str) -> Path:
    if os.path.isdir(os.path.expanduser(name)):
        return Path(name).expanduser()
    try:
        # Only sentence-transformers' own models go by a short name there.
        short = "/" not in name and name.startswith(
            ("all-", "multi-qa-", "paraphrase-", "msmarco-")
        )
        return download(f"sentence-transformers/{name}" if short else name)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"the model {name!r} is not a folder on this node, and the Hugging Face Hub did not "
            f"supply it ({' '.join(str(error).split())[:200]}). Give its full OWNER/NAME, or send "
            "a folder with --file model=FOLDER."
        ) from None


def version_of(snapshot: Path) -> str:
    """The Hub's cache names each file by its content. Only new weights make a new version."""
    weights = next((found for each in WEIGHTS if (found := sorted(snapshot.glob(each)))), [])
    return " ".join(file.resolve().name for file in weights)


def download(name: str) -> Path:
    """A repository often holds its weights in five formats: take one."""
    for weights in WEIGHTS:
        folder = Path(huggingface_hub.snapshot_download(name, allow_patterns=[*SETTINGS, weights]))
        if any(folder.glob(weights)):
            break
    return folder


def token_limit(tokenizer: Any, model: Any) -> int:
    positions = getattr(model.config.get_text_config(), "max_position_embeddings", -1)
    # A tokenizer with no limit states an enormous one.
    return int(min(tokenizer.model_max_length, positions if positions > 0 else 1 << 20))


def tokenise(tokenizer: Any, limit: int, *columns: list[str]) -> tuple[list[Tokens], list[bool]]:
    """The tokens of each text, or pair of texts, and whether any were cut off."""
    if not columns[0]:
        return [], []
    encoded = dict(tokenizer(*columns, truncation=True, max_length=limit))
    rows = [dict(zip(encoded, values)) for values in zip(*encoded.values())]

    def overflows(index: int) -> bool:
        texts = [[column[index]] for column in columns]
        return len(tokenizer(*texts, truncation=True, max_length=limit + 1).input_ids[0]) > limit

    return rows, [length(row) == limit and overflows(index) for index, row in enumerate(rows)]


def length(row: Tokens) -> int:
    return len(row["input_ids"])


def batches(rows: list[Tokens], device: str, *, padding: bool = True) -> Iterator[list[int]]:
    """The indices of the rows, shortest first, so that little of a batch is padding."""
    budget = CPU_BATCH_TOKENS if device == "cpu" else GPU_BATCH_TOKENS
    batch: list[int] = []
    tokens = 0
    for index in sorted(range(len(rows)), key=lambda index: length(rows[index])):
        size = length(rows[index])
        padded_size = size * (len(batch) + 1)
        # On a CPU a padding token costs as much as a real one, and another batch costs little.
        wasteful = device == "cpu" and padded_size - (tokens + size) > budget // 16
        if batch and (padded_size > budget or wasteful if padding else tokens >= budget):
            yield batch
            batch, tokens = [], 0
        batch.append(index)
        tokens += size
    if batch:
        yield batch


def padded(rows: list[Tokens], tokenizer: Any, device: str) -> dict[str, Any]:
    width = max(map(length, rows))
    rows = [{**row, "attention_mask": [1] * length(row)} for row in rows]
    fill = {"input_ids": tokenizer.pad_token_id or 0}
    return {
        key: torch.tensor(
            [row[key] + [fill.get(key, 0)] * (width - length(row)) for row in rows], device=device
        )
        for key in rows[0]
    }
