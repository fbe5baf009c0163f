import numpy as np
import pytest

from lambwatch.models.errors import DataError
from lambwatch.models.hidden_crack.bar import Bar


@pytest.mark.parametrize("sizes", [(0, 24), (50, np.nan), (500, 2), (1, 24), (50, 24, 0.5)])
def test_bar_out_of_range_raises(sizes):
    with pytest.raises(DataError, match="must be"):
        Bar(*sizes)
