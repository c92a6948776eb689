"""Rows of text or chats as token ids and labels."""

import copy
import functools
import json
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._fingerprint import fingerprint
from . import _chats, _videos
from ._rows import IGNORED
from ._templates import as_template_takes
from ._vision import Vision

IDS, LABELS = "input_ids.npy", "labels.npy"

_CHAT_COLUMNS = ("messages", "conversations", "texts")
_MASK_COLUMNS = ("completion_mask", "assistant_masks")
_REVISION = 2  # rises when any row would get other ids or labels

Media = dict[str, list[str]]  # the fields of each kind that the processor takes
Tokens = tuple[list[int], Any]  # the ids, and their labels or None


def tokenizer_of(processor: Any) -> Any:
    return getattr(processor, "tokenizer", processor) if hasattr(processor, "image_processor") else processor


class Tokenize:
    """A function for precompute that turns a row into input_ids.npy, and a chat or a completion into labels.npy too.

    It takes the rows that TRL does: "text", "messages", "prompt" and "completion", ShareGPT's "conversations", or ready
    "input_ids"; and FineVision's "texts". A sample without a row needs the field txt. Other columns and files are kept.

    Args:
        processor: A tokenizer of transformers, or a processor, with which each picture gets its tokens too.
        text: The column of plain text, if it has another name.
        chat: The column of messages, if it has another name.
        chat_template: A template to use in place of the processor's.
    """

    def __init__(
        self, processor: Any, *, text: str | None = None, chat: str | None = None, chat_template: str | None = None
    ) -> None:
        if text and chat:
            raise ValueError("give either text or chat")
        self._tokenizer = tokenizer = tokenizer_of(processor)
        if not hasattr(tokenizer, "apply_chat_template"):
            raise TypeError(f"Tokenize needs a tokenizer or a processor of transformers, and got {processor!r:.80}")
        self._vision = None if tokenizer is processor else Vision(processor)
        self._text, self._chat = text, chat
        self._template = chat_template or (processor.chat_template if self._vision else None)
        self._encode = _fastest_encoder(tokenizer)
        self._eos: int | None = tokenizer.eos_token_id
        self._special = {id for id, token in tokenizer.added_tokens_decoder.items() if token.special}

    @property
    def fingerprint(self) -> str:
        """Changes with all that decides the tokens."""
        tokenizer, backend = self._tokenizer, getattr(self._tokenizer, "backend_tokenizer", None)
        rules = {**json.loads(backend.to_str()), "truncation": 0, "padding": 0} if backend else tokenizer.get_vocab()
        templates = [self._template, tokenizer.chat_template, tokenizer.special_tokens_map]
        pictures = self._vision.settings if self._vision else []
        return fingerprint(_REVISION, json.dumps([rules, templates], sort_keys=True), self._text, self._chat, *pictures)

    def __call__(self, sample: Mapping[str, Any]) -> dict[str, Any]:
        row = dict(sample["json"]) if isinstance(sample.get("json"), dict) else {}
        fields = {name: value for name, value in sample.items() if isinstance(value, bytes) or name in ("cls", "txt")}
        if self._vision and self._vision.is_qwen:
            fields = _videos.with_videos_named(fields)
        is_ready = row.get("input_ids") is not None and not (self._text or self._chat)
        for kind, names in self._vision.media_fields(fields).items() if self._vision else ():
            if (row.get(kind) or row.get(f"{kind}s")) and not names:
                raise ValueError(f"the row names {kind}s and has none: pack their folder, with the table as labels")
        ids, labels = self._take_tokens(row, fields)
        if self._vision and not is_ready:
            ids, labels = self._vision.expand(np.array(ids, np.int32), labels, fields, IGNORED)
        fields[IDS] = np.array(ids, np.int32)
        if labels is not None:
            fields[LABELS] = np.array(labels, np.int32)
        return fields | {"json": row} if row else fields

    def _take_tokens(self, row: dict[str, Any], fields: dict[str, Any]) -> Tokens:
        """Takes what it uses out of the row."""
        media = self._vision.media_fields(fields) if self._vision else {}
        if named := self._text or self._chat:
            if row.get(named) is None:
                raise ValueError(f"the row has no {named!r} (its columns are {', '.join(row)})")
            return self._plain(row.pop(named)) if self._text else self._conversation(row.pop(named), row, media)
        if row.get("input_ids") is not None:
            return _take_ready_tokens(row)
        if row.get("prompt") is not None and row.get("completion") is not None:
            return self._completion(row.pop("prompt"), row.pop("completion"), row, media)
        for name in _CHAT_COLUMNS:
            if row.get(name) is not None:
                return self._conversation(row.pop(name), row, media)
        if row.get("text") is not None:
            return self._plain(row.pop("text"))
        if "txt" in fields:
            return self._plain(fields.pop("txt"))
        raise ValueError(
            "the row has no text, messages, conversations, texts, or prompt and completion (its columns are "
            f"{', '.join(row)}; text= or chat= names another)"
        )

    def _plain(self, text: Any) -> Tokens:
        if not isinstance(text, str):
            raise ValueError(f"the text is a {type(text).__name__} (chat= names a column of messages)")
        ids = self._encode(text)
        if self._eos is not None and ids[-1:] != [self._eos]:
            ids.append(self._eos)
        return ids, None

    def _templating(
        self, row: dict[str, Any], messages: list[_chats.Message], media: Media
    ) -> tuple[Any, list[_chats.Message]]:
        """Returns the function that applies the template, and the messages as it takes them."""
        if others := {kind.removesuffix("_url") for message in messages for kind in _chats.media_in(message)} - {
            *media
        }:
            takes = f"text, {' and '.join(media)}" if self._vision else "text, unless it is given a processor"
            raise ValueError(f"the chat has a part of the type {others.pop()}, and Tokenize takes only {takes}")
        tools, options = _chats.tools_of(row), _chats.parsed(row.pop("chat_template_kwargs", None))
        row.pop("tools", None)
        template = self._tokenizer.get_chat_template(self._template, tools)
        options = {name: value for name, value in (options or {}).items() if value is not None}
        if self._vision:
            for kind, names in media.items():
                messages = _chats.with_parts(messages, kind, len(names), self._vision.placeholders[kind])
        options |= {"chat_template": template, "tools": tools}
        apply = functools.partial(self._tokenizer.apply_chat_template, **options)
        return apply, as_template_takes(messages, functools.partial(apply, tokenize=False))

    def _completion(self, prompt: Any, completion: Any, row: dict[str, Any], media: Media) -> Tokens:
        if isinstance(prompt, str) and isinstance(completion, str):
            start, (ids, _) = self._encode(prompt), self._plain(prompt + completion)
        else:
            prompt = _chats.messages_of(prompt, row)
            apply, messages = self._templating(row, prompt + _chats.messages_of(completion, row), media)
            start = apply(messages[: len(prompt)], add_generation_prompt=True, return_dict=False)
            ids = apply(messages, return_dict=False)
        shared = len(os.path.commonprefix([start, ids]))  # noqa: RUF071 (lists of ids, and no paths)
        return ids, [IGNORED] * shared + ids[shared:]

    def _conversation(self, chat: Any, row: dict[str, Any], media: Media) -> Tokens:
        apply, messages = self._templating(row, _chats.messages_of(chat, row), media)
        if _chats.has_generation_tags(apply.keywords["chat_template"]):
            encoded = apply(messages, return_dict=True, return_assistant_tokens_mask=True)
            ids, mask = encoded["input_ids"], np.array(encoded["assistant_masks"], bool)
            self._add_end_tokens(ids, mask)
        else:
            ids, mask = self._by_prefixes(messages, apply)
        if not mask.any():
            roles = ", ".join(dict.fromkeys(str(message["role"]) for message in messages))
            raise ValueError(f"the chat has no turn of the assistant to learn from (its roles are {roles})")
        return ids, np.where(mask, ids, IGNORED)

    def _add_end_tokens(self, ids: list[int], mask: Any) -> None:
        """Some templates close their tags before the end token, and the model would never learn to stop."""
        for end in np.flatnonzero(mask[:-1] & ~mask[1:]) + 1:
            if ids[end] in self._special and not any(
                mask[at] and ids[at] in self._special for at in (end - 1, end - 2)
            ):
                mask[end] = True

    def _by_prefixes(self, messages: list[_chats.Message], apply: Callable[..., Any]) -> tuple[list[int], Any]:
        def render(start: list[_chats.Message], prompts: bool) -> str:
            return str(apply(start, tokenize=False, add_generation_prompt=prompts))

        text = render(messages, False)
        encoded = self._tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        ids = encoded["input_ids"]
        if getattr(self._tokenizer, "sanitize_control_tokens", False) and ids != apply(messages, return_dict=False):
            raise ValueError("a message holds a control token, so the assistant's turns cannot be found")
        (starts, ends), mask = np.array(encoded["offset_mapping"]).T, np.zeros(len(ids), bool)
        for start, end in _chats.answer_spans(messages, text, render, self._tokenizer.eos_token or ""):
            own = np.flatnonzero((starts < end) & (ends > start))
            last = np.flatnonzero(starts < start + len(text[start:end].rstrip()))[-1]
            mask[own[own <= last] if ids[last] in self._special else own] = True  # without a line break after the end
        self._add_end_tokens(ids, mask)
        return ids, mask


def _take_ready_tokens(row: dict[str, Any]) -> Tokens:
    ids, labels = row.pop("input_ids"), row.pop("labels", None)
    for mask in filter(None, (row.pop(name, None) for name in _MASK_COLUMNS)):
        labels = np.where(mask, ids if labels is None else labels, IGNORED)
    if (attended := row.pop("attention_mask", None)) is None:
        return ids, labels
    if len(attended) != len(ids) or not set(attended) <= {0, 1}:
        raise ValueError("the attention_mask must have a 0 or a 1 for each of the input_ids")
    return np.compress(attended, ids).tolist(), None if labels is None else np.compress(attended, labels)


def _fastest_encoder(tokenizer: Any) -> Callable[[str], list[int]]:
    """The tokenizer's own backend is called directly where that gives the same ids, since it then skips the offsets."""

    def usual(text: str) -> list[int]:
        return list(tokenizer(text, return_attention_mask=False, verbose=False)["input_ids"])

    inherits = type(tokenizer)._encode_plus.__module__ == "transformers.tokenization_utils_tokenizers"
    if not inherits or tokenizer.split_special_tokens:
        return usual
    backend = copy.deepcopy(tokenizer.backend_tokenizer)
    backend.no_truncation()
    backend.no_padding()
    return lambda text: backend.encode_batch_fast([text])[0].ids
