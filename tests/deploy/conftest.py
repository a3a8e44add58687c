import pytest
from support.fleet import fleet_on


@pytest.fixture
def fleet(tmp_path, redis_server, postgres):
    # A loaded machine must not look like an outage of Redis.
    with fleet_on(tmp_path, f"{redis_server.url}?socket_timeout=60", postgres.url) as fleet:
        yield fleet
