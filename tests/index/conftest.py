import pytest
from threadpoolctl import threadpool_limits

from simcut.index import tuning


@pytest.fixture(autouse=True, scope="module")
def _configure_for_small_corpora():
    """Enable ANN search from 1,000 rows. At that size, more BLAS threads only busy-wait."""
    with pytest.MonkeyPatch.context() as patch, threadpool_limits(1, "blas"):
        patch.setattr(tuning, "MIN_ANN_ROWS", 1000)
        yield
