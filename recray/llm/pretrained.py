"""A transformers model's files: its context length, tokeniser and weights."""

import functools
from typing import Any

from recray.base.errors import InputError
from recray.llm import hub

SETTING = "llm.model"
NO_THINKING = {"enable_thinking": False}  # for the chat templates that have this switch; the others ignore it


def _load(kind: str, model: str, **options: Any) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return hub.load(getattr(transformers, kind).from_pretrained, model, SETTING, trust_remote_code=False, **options)


@functools.cache
def context_length(model: str) -> int:
    """The most tokens that `model` can take in."""
    return int(_load("AutoConfig", model, part=hub.CONFIG).get_text_config().max_position_embeddings)


@functools.cache
def tokeniser(model: str) -> Any:
    """The tokeniser of `model`, which must have a chat template."""
    loaded = _load("AutoTokenizer", model, is_whole=lambda loaded: bool(loaded.chat_template))
    if not loaded.chat_template:
        raise InputError(f"{SETTING}: {model} has no chat template. Name an instruction-tuned model.")
    return loaded


def cpu_has_bfloat16() -> bool:
    """Whether this CPU has instructions for it. Where it is emulated, it is many times slower than float32."""
    import torch

    native = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return bool(native and native())


def language_model(model: str, dtype: Any) -> Any:
    """`model` on the CPU, with its weights in `dtype`."""
    hub.download_weights(model, SETTING)
    return _load("AutoModelForCausalLM", model, part=hub.CONFIG, dtype=dtype).eval()


def prompt_tokens(model: str, messages: list[dict[str, str]]) -> list[int]:
    """The tokens of a chat's `messages`, up to where `model` starts its reply."""
    text = tokeniser(model).apply_chat_template(messages, tokenize=False, add_generation_prompt=True, **NO_THINKING)
    return list(tokeniser(model).encode(text, add_special_tokens=False))
