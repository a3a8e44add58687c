"""The addresses of the shared cache and ledger, which may hold passwords."""

from typing import Annotated

from pydantic import AfterValidator, SecretStr


def shown(url: SecretStr) -> str:
    """`url` for a message: without the user and the query, where a password may be."""
    scheme, _, rest = url.get_secret_value().partition("://")
    return f"{scheme}://{rest.rpartition('@')[2].partition('?')[0]}"


def _address(example: str, *schemes: str) -> AfterValidator:
    def check(url: SecretStr) -> SecretStr:
        text = url.get_secret_value().strip()
        scheme, separator, rest = text.partition("://")
        if not separator or scheme not in schemes:
            raise ValueError(f'write a full address, such as "{example}"')
        # A driver would take part of such a password for the host, and quote it in its errors.
        if any(mark in rest.rpartition("@")[0] for mark in "@/?#"):
            raise ValueError("percent-encode @ / ? and # in the user and password, as in %40")
        return SecretStr(text)

    return AfterValidator(check)


CacheUrl = Annotated[SecretStr, _address("redis://HOST:6379/0", "redis", "rediss", "unix")]
LedgerUrl = Annotated[
    SecretStr, _address("postgresql://USER@HOST:5432/DATABASE", "postgresql", "postgres")
]
