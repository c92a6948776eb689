"""Chats as datasets store them, and the parts of their text that a model is to learn."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from . import _tools

Message = dict[str, Any]

_SHAREGPT_ROLES = {role: role for role in ("system", "developer", "user", "assistant", "tool", "ipython")}
_SHAREGPT_ROLES |= {"human": "user", "observation": "tool"}
_SHAREGPT_ROLES |= dict.fromkeys(["gpt", "chatgpt", "bing", "bard", "function_call"], "assistant")
_GENERATION_TAG = re.compile(r"\{%[-+]?\s*generation\s*[-+]?%\}")


def messages_of(chat: Any, row: dict[str, Any]) -> list[Message]:
    """Takes roles and contents, ShareGPT's turns with the row's system, or FineVision's questions and answers."""
    is_text = isinstance(chat, str)
    chat = json.loads(chat) if is_text and chat.lstrip().startswith("[") else chat
    if not chat or not isinstance(chat, list) or not all(isinstance(turn, dict) for turn in chat):
        raise ValueError(f"a chat must be a list of messages, and this is {chat!r:.80}")
    may_be_of_table = not is_text and all(turn.keys() == chat[0].keys() for turn in chat)
    messages = []
    for turn in chat:
        if "role" in turn:
            if may_be_of_table and isinstance(calls := turn.get("tool_calls"), list):
                turn = {**turn, "tool_calls": [_tools.call_without_added_nulls(c, tools_of(row)) for c in calls]}
            messages.append(_without_nulls(turn))
        elif "from" in turn:
            messages.append(_from_sharegpt(turn))
        elif {"user", "assistant"} <= turn.keys():
            messages += [{"role": role, "content": turn[role]} for role in ("user", "assistant")]
        else:
            raise ValueError(f"a message needs a role and a content, and this is {turn!r:.80}")
    if "from" in chat[0] and (system := row.pop("system", None)):
        if messages[0]["role"] != "system":
            return [{"role": "system", "content": system}, *messages]
        if messages[0]["content"] != system:
            raise ValueError("the column system and the chat's first turn give different system prompts")
    return messages


def _from_sharegpt(turn: dict[str, Any]) -> Message:
    if turn["from"] not in _SHAREGPT_ROLES:
        raise ValueError(f"a turn is from {turn['from']!r}, and the known speakers are {', '.join(_SHAREGPT_ROLES)}")
    if turn["from"] != "function_call":
        return {"role": _SHAREGPT_ROLES[turn["from"]], "content": turn["value"]}
    try:
        calls = parsed(turn["value"])
        functions = [
            {"name": call["name"], "arguments": parsed(call["arguments"])}
            for call in (calls if isinstance(calls, list) else [calls])
        ]
    except (ValueError, KeyError, TypeError):
        raise ValueError(
            f"a function_call must be JSON with a name and arguments, and this is {turn['value']!r:.80}"
        ) from None
    return {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": f} for f in functions]}


def tools_of(row: dict[str, Any]) -> Any:
    tools = row.get("tools")
    return (parsed(tools) if isinstance(tools, str) else _tools.without_added_nulls(tools)) or None


def parsed(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) and value else value


def _without_nulls(message: Message) -> Message:
    """Parquet gives each message the members that any has, and templates ask whether a member is there."""
    message = {name: value for name, value in message.items() if value is not None or name == "content"}
    if isinstance(parts := message.get("content"), list):
        message["content"] = [_without_nulls(part) if isinstance(part, dict) else part for part in parts]
    return message


def has_generation_tags(template: str) -> bool:
    return bool(_GENERATION_TAG.search(template))


def answer_spans(
    messages: list[Message], text: str, render: Callable[[list[Message], bool], str], eos: str
) -> Iterator[tuple[int, int]]:
    """Finds the assistant's turns in a chat's text, from where the text of each shorter chat ends."""
    for number, message in enumerate(messages):
        if message["role"] != "assistant":
            continue
        through = text if number == len(messages) - 1 else render(messages[: number + 1], False)
        if not text.startswith(through):
            through = through.removesuffix(eos)  # with which some templates end a whole chat
            # If that stood for the turn's own end token, an empty turn has nothing else to be found by.
            is_empty = not (str(message.get("content") or "").strip() or message.get("tool_calls"))
            if is_empty and render([*messages[:number], {**message, "content": "x"}], False).endswith("x" + eos):
                through += text[len(through) : len(through) + 1]
        before = render(messages[:number], True) if number else through[: through.rfind(message["content"].strip())]
        if not (text.startswith(through) and through.startswith(before) and len(before) < len(through)):
            raise ValueError(
                f"the assistant's turn, message {number + 1}, cannot be found: the chat template has no "
                "{% generation %} tags, and writes the start of a chat differently once more follows. Give Tokenize a "
                "chat_template= with those tags, such as one of TRL's, or store the chat as a prompt and a completion"
            )
        yield len(before), len(through)


def with_parts(messages: list[Message], kind: str, count: int, placeholder: str) -> list[Message]:
    """Gives a chat a part for each image or video: in place of LLaVA's <image>, or else before the first question."""
    mark, typed = f"<{kind}>", sum(kind in each for message in messages for each in media_in(message))
    marked = [m for m in messages if m["role"] == "user" and mark in str(m.get("content"))]
    if count > typed:
        messages = [{**m, "content": _split(m["content"], kind)} if m in marked else m for m in messages]
    elif not count and any(_has_place(message["content"], kind) for message in marked):
        raise ValueError(
            f"the chat has {mark}, and the sample has no {kind} (as mere text, it belongs in the middle of a text part)"
        )
    is_placed = typed or marked or any(placeholder in str(m.get("content")) for m in messages)
    first = next((number for number, message in enumerate(messages) if message["role"] == "user"), None)
    if count and not is_placed and first is not None:
        messages[first] = {**messages[first], "content": [{"type": kind}] * count + listed(messages[first]["content"])}
    return messages


def _has_place(content: Any, kind: str) -> bool:
    """Whether a mark is no mere text. LLaVA puts <image> anywhere in a string, but <video>, an HTML tag, at an end."""
    if kind == "image" and isinstance(content, str):
        return True
    return any(re.search(rf"\A<{kind}>|\n<{kind}>\Z", part.get("text") or "") for part in listed(content))


def _split(content: Any, kind: str) -> list[Message]:
    parts = []
    for part in listed(content):
        pieces = filter(None, re.split(rf"\n?(<{kind}>)\n?", part.get("text") or ""))
        parts += [{"type": kind} if piece == f"<{kind}>" else {**part, "text": piece} for piece in pieces] or [part]
    return parts


def listed(content: Any) -> list[Message]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def media_in(message: Message) -> list[str]:
    """The types of its parts that are not text."""
    parts = message["content"] if isinstance(message.get("content"), list) else []
    return [str(part.get("type")) for part in parts if part.get("type") != "text"]
