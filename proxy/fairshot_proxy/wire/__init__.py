"""OpenAI's three generation formats: how to read and write each one's requests and replies.

Callers and backends both speak them, so they lie below the protocols and the backends.
"""

from fairshot_proxy.wire.base import WireFormat
from fairshot_proxy.wire.chat import ChatFormat, CompletionsFormat
from fairshot_proxy.wire.responses import ResponsesFormat

__all__ = ["CHAT", "COMPLETIONS", "RESPONSES", "WIRES", "WireFormat"]

CHAT = ChatFormat()
RESPONSES = ResponsesFormat()
COMPLETIONS = CompletionsFormat()
WIRES: dict[str, WireFormat] = {wire.path: wire for wire in (CHAT, RESPONSES, COMPLETIONS)}
