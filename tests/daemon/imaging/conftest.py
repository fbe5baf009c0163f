from contextlib import closing

import pytest

from lambwatch.daemon.store import Store
from support.monitors import FakeClock, create_trained_pipeline


@pytest.fixture
def pipeline():
    with closing(Store(None, "run")) as store:
        yield create_trained_pipeline(store, FakeClock())
