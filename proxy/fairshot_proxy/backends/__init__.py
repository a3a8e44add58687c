"""The models that answer: OpenAI-compatible servers, litellm providers, and the embedded one.

What these modules know of hosted services was read, and is tested only against mocks:

- OpenAI's codes for an empty account, and OpenRouter's errors and blocks: in their documentation.
- Azure's content filter, Mistral's order of turns, and the parameters that reasoning models
  refuse: in errors that users have published.
- Other providers' blocks and values of `finish_reason`: in litellm's source, and in published code
  that handles them.
- How Ollama cuts a prompt: in its source.
- The fields with which vLLM, llama.cpp and OpenRouter return a prompt: mostly in published code
  that uses them. The list may be incomplete, so `engine.quotes` searches every reply too.
"""
