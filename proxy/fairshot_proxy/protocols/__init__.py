"""The APIs that callers speak. Each parses to a `ClassifyRequest`, and renders a `Decision`.

`generation` is OpenAI's three generation routes. `extension` has the fields and headers that
Fairshot adds to any protocol.
"""
