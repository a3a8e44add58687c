"""Noticing when those who share a ledger do not share their secret."""

from sqlalchemy import select

from fairshot_core.config import Config
from fairshot_core.errors import ConfigError
from fairshot_proxy.ledger.schema import properties
from fairshot_proxy.ledger.store import Ledger
from fairshot_proxy.signing import Signer, load_secret

MISMATCH = (
    "The ledger was started with another secret than this one, so ids from elsewhere are refused "
    "and repeated texts count twice. Give every replica and command the same FAIRSHOT_SECRET. If "
    "you changed it on purpose, run `fairshot ledger adopt-secret`."
)

_NAME = "secret fingerprint"


def differs(ledger: Ledger, signer: Signer, *, claim: bool = False) -> bool:
    """With `claim`, a ledger that has no secret yet takes this one."""
    statement = select(properties.c.value).where(properties.c.name == _NAME)
    with ledger.reading() as transaction:
        known = transaction.run(statement).scalar()
    if known is None and claim:
        with ledger.changing() as transaction:
            transaction.merge(properties, [_row(signer)], lambda _: {"value": properties.c.value})
            known = transaction.run(statement).scalar()
    return known not in (None, signer.fingerprint)


def checked_signer(config: Config, ledger: Ledger) -> Signer:
    """For a command, which would take every id for a forged one if it had another secret."""
    signer = Signer(load_secret(config.state))
    if differs(ledger, signer):
        raise ConfigError(MISMATCH)
    return signer


def adopt(ledger: Ledger, signer: Signer) -> None:
    with ledger.changing() as transaction:
        transaction.merge(properties, [_row(signer)], lambda new: {"value": new.value})


def _row(signer: Signer) -> dict[str, str]:
    return {"name": _NAME, "value": signer.fingerprint}
