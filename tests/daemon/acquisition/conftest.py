import pytest

from support.lab import open_lab


@pytest.fixture
async def lab(tmp_path, request):
    async with open_lab(tmp_path, **getattr(request, "param", {})) as lab:
        yield lab
