"""OpenAI's three generation formats, as thin adapters at the two ends of the one request path."""

from fairshot_proxy.wire.base import Wire
from fairshot_proxy.wire.chat import ChatWire, CompletionsWire
from fairshot_proxy.wire.responses import ResponsesWire

__all__ = ["CHAT", "COMPLETIONS", "RESPONSES", "WIRES", "Wire"]

CHAT = ChatWire()
RESPONSES = ResponsesWire()
COMPLETIONS = CompletionsWire()
WIRES: dict[str, Wire] = {wire.path: wire for wire in (CHAT, RESPONSES, COMPLETIONS)}
