"""Chat templates skip what they do not expect, or print it as Python does. A chat of marks shows which they did."""

import contextlib
from collections.abc import Callable
from typing import Any

from ._chats import Message, listed, media_in

_UNREAD = "[unread member]"  # which shows only where a template prints a whole part


def as_template_takes(messages: list[Message], render: Callable[[list[Message]], str]) -> list[Message]:
    """Gives the contents as they are stored, as parts or as strings: the first form of which nothing is lost."""
    as_parts = [{**message, "content": listed(message.get("content") or "")} for message in messages]
    for form in messages, as_parts:
        with contextlib.suppress(Exception):  # a template may raise anything, and does so again below if it must
            if not _first_loss(form, render):
                return form
    as_strings = [
        {**message, "content": "".join(part.get("text", "") for part in message["content"])}
        if _is_text(message)
        else message
        for message in as_parts
    ]
    if loss := _first_loss(as_strings, render):
        raise ValueError(f"the chat template {loss}: change the chat, or give Tokenize another chat_template=")
    if any(_is_text(message) and len(message["content"]) > 1 for message in as_parts):
        raise ValueError("a message has several parts of text, and the chat template takes one string: join them")
    return as_strings


def _is_text(message: Message) -> bool:
    return isinstance(message["content"], list) and not media_in(message)


def _first_loss(messages: list[Message], render: Callable[[list[Message]], str]) -> str | None:
    wanted: dict[str, str] = {}  # what each mark stands for

    def mark(what: str) -> str:
        text = f"mark{len(wanted)}kram"
        wanted[text] = what
        return text

    def marked_call(call: dict[str, Any], number: int) -> dict[str, Any]:
        if call.get("function"):
            return {**call, "function": marked_call(call["function"], number)}
        return {**call, "name": mark(f"a tool call of message {number}")}

    def marked(number: int, message: Message) -> Message:
        content, calls = message.get("content"), message.get("tool_calls")

        def marked_text() -> str:
            # Templates take the text beside a call for a thought, and drop it on purpose.
            return "thought" if calls else mark(f"message {number}, whose role is {message['role']!r}")

        if isinstance(content, list):
            parts = [{**p, "text": marked_text(), "unread": _UNREAD} if p.get("type") == "text" else p for p in content]
            message = {**message, "content": parts}
        elif content and isinstance(content, str):
            message = {**message, "content": marked_text()}
        elif isinstance(content, dict):  # as a tool's result may be
            message = {**message, "content": {**content, "mark": marked_text()}}
        if isinstance(calls, list):
            return {**message, "tool_calls": [marked_call(call, number) for call in calls]}
        return message

    text = render([marked(number, message) for number, message in enumerate(messages, 1)])
    if _UNREAD in text:
        return "prints a message's parts as a list"
    return next((f"leaves out {what}" for each, what in wanted.items() if each not in text), None)
