"""Models that turn a text into a unit vector."""

from fairshot_core.config import DEFAULT_EMBEDDER, NO_EMBEDDER, STATIC_EMBEDDER
from fairshot_core.errors import ConfigError
from fairshot_selectors.embedders.base import Embedder, NoEmbedder, Vectors
from fairshot_selectors.embedders.minilm import MiniLMEmbedder
from fairshot_selectors.embedders.named import NamedEmbedder
from fairshot_selectors.embedders.static import DISTILLED, StaticEmbedder, distilled_folder

__all__ = ["Embedder", "NoEmbedder", "Vectors", "find_embedder"]

_DEFAULT_NAMES = (DEFAULT_EMBEDDER, "all-MiniLM-L6-v2")
_shared: dict[str, Embedder] = {}


def find_embedder(name: str) -> Embedder:
    """Return the shared embedder for `static`, `none`, a hub name or a folder, not yet loaded."""
    if not name.strip():
        raise ConfigError("`embedder` is empty. Name a model, or remove it to use the default.")
    embedder: Embedder
    if name in _DEFAULT_NAMES:
        embedder = MiniLMEmbedder()
    elif name == STATIC_EMBEDDER:
        embedder = StaticEmbedder(f"model2vec:{DISTILLED}", distilled_folder)
    elif name == NO_EMBEDDER:
        embedder = NoEmbedder()
    else:
        embedder = NamedEmbedder(name)
    return _shared.setdefault(embedder.identity, embedder)
