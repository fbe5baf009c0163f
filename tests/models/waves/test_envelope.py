import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lambwatch.models.errors import DataError, SignalError
from lambwatch.models.waves.envelope import (
    average_envelopes,
    demodulate,
    estimate_burst_frequency,
    find_first_arrival,
    get_sample_times,
)

FREQUENCY_HZ = 250e3


def generate_burst(t, centre):
    u = t * FREQUENCY_HZ - centre
    return np.where(np.abs(u) < 2.5, np.cos(np.pi * u / 5) ** 2 * np.sin(2 * np.pi * u), 0)


def generate_record(rate=24e6, start=4.0, volts=1.0, periods=50):
    """Return a sensor record, with crosstalk and one wave packet 12 periods later, and its drive."""
    t = np.arange(round(periods * rate / FREQUENCY_HZ)) / rate
    drive = generate_burst(t, start)
    return volts * (3 * drive + generate_burst(t, start + 12) + 0.7)[None], volts * drive[None]


def demodulate_record(signal, drive, rate=24e6):
    return demodulate(("1-2",), signal, drive, rate, FREQUENCY_HZ)


@given(st.floats(2e6, 250e6), st.floats(2.6, 20), st.floats(1e-3, 1e3), st.sampled_from([1, -1]))
def test_demodulate_any_rate_trigger_and_drive_level_gives_same_envelope(rate, start, volts, sign):
    values = demodulate_record(*generate_record(rate, start, sign * volts), rate).values[0, :40]
    np.testing.assert_allclose(values, demodulate_record(*generate_record()).values[0, :40], atol=0.02)


def test_demodulate_packet_after_crosstalk_keeps_only_packet():
    scan = demodulate_record(*generate_record())
    magnitude, t = np.abs(scan.values[0]), get_sample_times(scan.values.shape[1])
    assert (t[magnitude.argmax()], magnitude.max()) == pytest.approx((12, 1), abs=0.02)
    assert magnitude[t < 8].max() < 0.03
    assert t[find_first_arrival(scan.values, scan.noise_variance)[0]].mean() == pytest.approx(12, abs=0.5)


def test_burst_frequency_clipped_and_offset_drive_is_accurate():
    assert estimate_burst_frequency(generate_record()[1].clip(-0.5, 0.5) + 3, 24e6) == pytest.approx(
        FREQUENCY_HZ, rel=0.02
    )


def test_demodulate_white_noise_estimates_envelope_variance():
    (signal, drive), rng = generate_record(), np.random.default_rng(0)
    scans = [demodulate_record(signal + rng.normal(0, 0.1, signal.shape), drive) for _ in range(100)]
    sample_variance = np.var([scan.values for scan in scans], axis=0).mean()
    assert np.mean([scan.noise_variance for scan in scans]) == pytest.approx(sample_variance, rel=0.2)
    assert average_envelopes(scans).noise_variance == pytest.approx(sample_variance / 100, rel=0.2)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_demodulate_only_crosstalk_reports_no_arrival(noise):
    drive = generate_record()[1]
    assert not demodulate_record(
        drive + np.random.default_rng(0).normal(0, noise, drive.shape), drive
    ).has_arrival[0]


def test_demodulate_clipped_or_quantized_record_truncates_only_clipped():
    signal, drive = generate_record()
    clipped, coarse = (
        demodulate_record(signal.clip(0.2, 1.2), drive),
        demodulate_record(np.round(signal * 10) / 10, drive),
    )
    assert get_sample_times(clipped.unclipped_counts[0])[-1] < 10
    assert coarse.unclipped_counts[0] == coarse.values.shape[1]


def test_average_repeat_without_arrival_is_excluded():
    signal, drive = generate_record()
    valid_scan = demodulate_record(signal, drive)
    np.testing.assert_allclose(
        average_envelopes([valid_scan, demodulate_record(0 * signal, drive)]).values, valid_scan.values
    )


def test_demodulate_invalid_record_raises_with_reason():
    signal, drive = generate_record()
    with pytest.raises(SignalError, match="no tone burst"):
        demodulate_record(signal, 0 * drive)
    with pytest.raises(SignalError, match="frequency"):
        demodulate_record(signal, drive, rate=30e6)
    with pytest.raises(DataError, match="cut short"):
        demodulate_record(*generate_record(periods=10))
    with pytest.raises(DataError, match="not finite"):
        demodulate_record(signal * np.nan, drive)


@pytest.mark.parametrize("echo_amplitude", [0.005, 0.2])
def test_demodulate_saturated_ringing_pulse_keeps_only_echo(echo_amplitude):
    rate = 4e6
    t = np.arange(round(60 * rate / FREQUENCY_HZ)) / rate
    periods = t * FREQUENCY_HZ
    pulse = 20 * np.sin(2 * np.pi * periods) * np.exp(-1.5 * (periods - 5).clip(0))
    signal = (pulse + echo_amplitude * generate_burst(t, 32.5)).clip(-1, 1)[None]
    scan = demodulate_record(signal, None, rate)
    magnitude, times = np.abs(scan.values[0]), get_sample_times(scan.values.shape[1])
    assert scan.usable_counts[0] == len(times)
    assert (times[magnitude.argmax()], magnitude.max()) == pytest.approx((30, echo_amplitude), rel=0.03)
    assert magnitude[times < 26].max() < 0.1 * echo_amplitude


@pytest.mark.parametrize("cycle_count", [10, 20])
def test_demodulate_long_burst_removes_its_crosstalk(cycle_count):
    rate = 4e6
    periods = np.arange(round(80 * rate / FREQUENCY_HZ)) / rate * FREQUENCY_HZ
    drive, echo = (
        np.cos(np.pi * u / cycle_count) ** 2 * np.sin(2 * np.pi * u) * (np.abs(u) < cycle_count / 2)
        for u in (periods - 12, periods - 52)
    )
    scan = demodulate_record((5 * drive + echo)[None], drive[None], rate)
    magnitude, times = np.abs(scan.values[0]), get_sample_times(scan.values.shape[1])
    assert magnitude.max() == pytest.approx(1, abs=0.02)
    assert magnitude[times < 25].max() < 0.1
