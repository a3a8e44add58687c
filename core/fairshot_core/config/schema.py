"""The top level of `fairshot.toml`. `docs/configuration.md` explains every key."""

from pathlib import Path
from typing import Literal, Self

from pydantic import (
    Field,
    field_validator,
    model_validator,
)

from fairshot_core.config.addresses import CacheUrl, LedgerUrl
from fairshot_core.config.backend import EMBEDDED_MODEL, BackendConfig
from fairshot_core.config.task import TaskConfig
from fairshot_core.config.values import (
    Count,
    FilePath,
    Identifier,
    Positive,
    Seconds,
    Section,
)
from fairshot_core.errors import ConfigError, unknown

_MIB = 1024 * 1024


class Limits(Section):
    task_body_bytes: Positive = _MIB
    passthrough_body_bytes: Positive = 32 * _MIB
    held_body_bytes: Positive = 256 * _MIB
    json_depth: int = Field(default=64, gt=0, le=200, strict=True)
    k: Positive = 100
    groups: Positive = 100
    feedback_items: Positive = 10_000
    waiting_requests: Count = 1024


class Config(Section):
    version: Literal[1] = 1
    state: FilePath = Field(default=Path(".fairshot"), validate_default=True)
    cache_url: CacheUrl | None = None
    ledger_url: LedgerUrl | None = None
    cache_ttl: Seconds = 7 * 24 * 3600
    cache_size_bytes: Positive = 1024 * _MIB
    passthrough: str | None = None
    limits: Limits = Limits()
    backends: dict[Identifier, BackendConfig] = Field(default_factory=dict, validate_default=True)
    tasks: dict[Identifier, TaskConfig] = Field(default_factory=dict)

    def task(self, name: str) -> TaskConfig:
        if name not in self.tasks:
            raise ConfigError(unknown("task", name, self.tasks))
        return self.tasks[name]

    def backend_of(self, task: TaskConfig) -> str:
        return task.backend or next(iter(self.backends))

    @property
    def passthrough_backend(self) -> str | None:
        return self.passthrough or (next(iter(self.backends)) if len(self.backends) == 1 else None)

    @field_validator("backends")
    @classmethod
    def _default_to_embedded(cls, backends: dict[str, BackendConfig]) -> dict[str, BackendConfig]:
        return backends or {"embedded": BackendConfig(model=EMBEDDED_MODEL)}

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        references = [("passthrough", self.passthrough)]
        for name, backend in self.backends.items():
            references += [(f"backends.{name}.fallbacks", other) for other in backend.fallbacks]
        for name, task in self.tasks.items():
            references.append((f"tasks.{name}.backend", task.backend))
            if task.backend is None and len(self.backends) > 1:
                raise ValueError(f"tasks.{name}: set `backend` to {' or '.join(self.backends)}")
            if task.k > self.limits.k:
                raise ValueError(f"tasks.{name}.k: {task.k} is above limits.k = {self.limits.k}")
        for key, referred in references:
            if referred is not None and referred not in self.backends:
                raise ValueError(f"{key}: {unknown('backend', referred, self.backends)}")
        return self
