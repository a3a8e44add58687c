"""The models that answer: OpenAI-compatible servers, litellm providers, the embedded one."""
