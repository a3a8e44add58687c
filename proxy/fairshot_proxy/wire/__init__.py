"""OpenAI's three generation formats, and Anthropic's: their requests and their replies.

Callers and backends both speak them, so they lie below the protocols and the backends.
"""

from fairshot_proxy.wire.anthropic import AnthropicFormat
from fairshot_proxy.wire.base import WireFormat
from fairshot_proxy.wire.chat import ChatFormat, CompletionsFormat
from fairshot_proxy.wire.responses import ResponsesFormat

__all__ = ["CHAT", "COMPLETIONS", "MESSAGES", "RESPONSES", "WIRES", "WireFormat"]

CHAT = ChatFormat()
RESPONSES = ResponsesFormat()
COMPLETIONS = CompletionsFormat()
MESSAGES = AnthropicFormat()
WIRES: dict[str, WireFormat] = {
    wire.path: wire for wire in (CHAT, RESPONSES, COMPLETIONS, MESSAGES)
}
