"""Where responses are kept for repeated requests: on disk, or in Redis."""

from importlib.util import find_spec

from fairshot_core.config import Config
from fairshot_core.errors import ConfigError
from fairshot_proxy.cache.base import Cache, CacheError, WouldBlockError
from fairshot_proxy.cache.disk import DiskCache

__all__ = ["Cache", "CacheError", "WouldBlockError", "open_cache"]


def open_cache(config: Config) -> Cache:
    """The one in Redis if `cache_url` is set, or else the one on disk. Nothing connects yet."""
    if not config.cache_url:
        return DiskCache(config.state / "cache", config.cache_size_bytes)
    if find_spec("redis") is None:
        raise ConfigError(
            "`cache_url` needs the `redis` extra. In Fairshot's folder, run: pip install '.[redis]'"
        )
    from fairshot_proxy.cache.redis import RedisCache

    return RedisCache(config.cache_url.get_secret_value())
