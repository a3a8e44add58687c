"""`Classifier`: a task's decisions for one text at a time, with no server to run."""

import asyncio
import json
import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from fairshot._config import only_task
from fairshot._target import client_of
from fairshot_core.config import load_config
from fairshot_core.errors import FairshotError

_JSON = {"content-type": "application/json"}


@dataclass(frozen=True, slots=True, kw_only=True)
class TextDecision:
    """What a `Classifier` decided. The fields are those of a result of `/v1/classify`.

    Attributes:
        id: What `Classifier.feedback` takes.
        label: The label, or None if there is none or the task gives several.
        labels: All the labels that apply, or None if nothing was decided.
        confidence: The probability that the decision is right, if that is known.
        source: `backend`, `combined` or `pool`.
        status: `ok`, `unsure`, `unparsed` or `filtered`.
        details: The whole result, with the shots, the scores and any warnings.
    """

    id: str
    label: str | None
    labels: list[str] | None
    confidence: float | None
    source: str
    status: str
    details: Mapping[str, Any]


class Classifier:
    """A task as `fairshot serve` would run it, with its cache and its ledger, in this process.

    It is thread-safe, and works inside a notebook. Close it, or use it in a `with` block.

    Args:
        task: The task's name.
        config: The configuration's path. By default, `fairshot.toml` here.

    Raises:
        FairshotError: The configuration or the pool is not valid.
    """

    def __init__(self, task: str, config: str | os.PathLike[str] | None = None) -> None:
        from fairshot_proxy.engine.deployment import Deployment
        from fairshot_proxy.service import Service

        self._task = task
        service = Service(
            Deployment(only_task(load_config(Path(config) if config else None), task))
        )
        service.prepare()
        self._http = client_of(service)
        loop = self._loop = asyncio.new_event_loop()
        thread = threading.Thread(target=loop.run_forever, name="fairshot", daemon=True)
        thread.start()

        def stop() -> None:
            asyncio.run_coroutine_threadsafe(service.close(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

        self._stop = stop
        self._lock = threading.Lock()
        self._closed = False

    def classify(
        self,
        text: str,
        *,
        group: str | Mapping[str, str] | None = None,
        reference: str | int | None = None,
    ) -> TextDecision:
        """Decide one text.

        Args:
            text: The text.
            group: Whose text it is, for measuring: a name, or one for each attribute.
            reference: Your own name for it, such as a ticket's number.

        Raises:
            FairshotError: The text was refused, or no backend answered.
        """
        item = {"text": text, "group": _as_json(group), "reference": reference}
        [result] = self._post("classify", {"task": self._task, "input": [item]})["results"]
        if "error" in result:
            raise FairshotError(result["error"]["message"])
        named = ("id", "label", "labels", "confidence", "source", "status")
        return TextDecision(**{name: result[name] for name in named}, details=result)

    def feedback(self, id: str, label: str | list[str]) -> None:
        """Store the gold label of the decision with this `id`, or its list of labels."""
        self._post("feedback", {"id": id, "label": label})

    def close(self) -> None:
        """Write the last decisions to the ledger, and let go of the connections."""
        with self._lock:
            if not self._closed:
                self._closed = True
                self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _post(self, route: str, body: object) -> Any:
        if self._closed:
            raise FairshotError("This Classifier has been closed.")
        # Escaped, since a text may hold half a surrogate pair.
        sending = self._http.post(f"/v1/{route}", content=json.dumps(body), headers=_JSON)
        call = asyncio.run_coroutine_threadsafe(sending, self._loop)
        try:
            reply = call.result()
        finally:
            call.cancel()  # After Ctrl-C.
        if reply.is_error:
            raise FairshotError(reply.json()["error"]["message"])
        return reply.json()


def _as_json(group: str | Mapping[str, str] | None) -> object:
    return dict(group) if isinstance(group, Mapping) else group
