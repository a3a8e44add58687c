"""OpenAI's three generation formats, as thin adapters at the two ends of the one request path."""

from fairshot_proxy.wire.base import WireFormat
from fairshot_proxy.wire.chat import ChatFormat, CompletionsFormat
from fairshot_proxy.wire.responses import ResponsesFormat

__all__ = ["CHAT", "COMPLETIONS", "RESPONSES", "WIRES", "WireFormat"]

CHAT = ChatFormat()
RESPONSES = ResponsesFormat()
COMPLETIONS = CompletionsFormat()
WIRES: dict[str, WireFormat] = {wire.path: wire for wire in (CHAT, RESPONSES, COMPLETIONS)}
