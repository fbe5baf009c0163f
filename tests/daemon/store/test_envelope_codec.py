import numpy as np

from lambwatch.daemon.store.envelope_codec import decode_envelopes, encode_envelopes
from support.plate import SimulatedPlate


def test_envelope_codec_round_trip_keeps_metadata_and_values():
    envelopes, _ = SimulatedPlate().acquire_envelopes(dead={1})
    decoded = decode_envelopes(encode_envelopes(envelopes))
    for field in ("paths", "frequency_hz", "duration_s"):
        assert getattr(decoded, field) == getattr(envelopes, field)
    np.testing.assert_allclose(decoded.values, envelopes.values, rtol=1e-6)
    np.testing.assert_array_equal(decoded.usable_counts, envelopes.usable_counts)
