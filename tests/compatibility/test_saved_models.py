"""Models that an earlier release saved predict what they predicted in that release."""

import json

import numpy as np
import pytest

from lambwatch.models import MultiFidelityGP
from support.releases import find_lost_fields, read_expected


@pytest.mark.parametrize("name", ["joint", "paper", "load", "specimens"])
def test_predict_old_model_file_gives_old_estimates(original, workspace, run_cli, name):
    case = read_expected(original)["table_models"][name]
    lines = run_cli("predict", f"models/{name}.json", case["table"], "--json").splitlines()
    assert case["predictions"]
    for line, expected in zip(lines, case["predictions"], strict=True):
        prediction = json.loads(line)
        for field, value in expected.items():
            assert prediction[field] == pytest.approx(value, abs=0.01), field


@pytest.mark.parametrize("name", ["gp-default", "gp-paper", "gp-high-only", "gp-low-only", "gp-two-inputs"])
def test_from_dict_old_gp_gives_old_predictions_and_keeps_fields(original, name):
    saved = json.loads((original / "models" / f"{name}.json").read_text())
    expected = read_expected(original)["gp_models"][name]
    model = MultiFidelityGP.from_dict(saved)
    mean, variance = model.predict(expected["x"])
    np.testing.assert_allclose(mean, expected["mean"], rtol=1e-6)
    np.testing.assert_allclose(variance, expected["variance"], rtol=1e-4)
    assert set(find_lost_fields(saved, model.to_dict())) <= {"$.version"}
