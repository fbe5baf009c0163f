import pytest

from lambwatch.daemon.config import load_config, read_template
from lambwatch.daemon.config.mqtt import Address
from lambwatch.daemon.errors import InputError


def load_text(tmp_path, text):
    (tmp_path / "rig.toml").write_text(text, encoding="utf-8")
    return load_config(tmp_path / "rig.toml")


def test_load_config_relative_path_resolves_against_config_directory(tmp_path):
    assert load_text(tmp_path, "\ufeff" + read_template()).data_dir == tmp_path / "lambwatch-data"


def test_load_config_several_errors_lists_all(tmp_path):
    text = """
        structure = "a/b"
        [array]
        backend = "replay"
        scans = "nowhere.csv"
        [programme]
        interval_s = "5"
        repeat = 2
        [alarms]
        warning_mm = 12
        [mqtt]
        broker = "host:port"
    """
    with pytest.raises(InputError) as error_info:
        load_text(tmp_path, text)
    for fragment in (
        "7 errors",
        "structure: must be",
        "data_dir: is required",
        "array.scans: there is no file",
        "programme.interval_s: must be a valid number, not '5'",
        "did you mean repeats?",
        "must be below critical_mm",
        "mqtt.broker: 'host:port' is not HOST:PORT",
    ):
        assert fragment in str(error_info.value)


def test_load_config_invalid_toml_names_line(tmp_path):
    with pytest.raises(InputError, match=r"rig\.toml: not valid TOML.*line 2"):
        load_text(tmp_path, 'site = "a"\nstructure = \n')


@pytest.mark.parametrize("name", ["", "..", "a+", "#", "a\\\\b", "a\\u0000", " a", "x" * 65])
def test_load_config_name_unsafe_in_topic_or_path_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="structure"):
        load_text(tmp_path, read_template().replace("coupon-1", name))


@pytest.mark.parametrize(
    ("text", "host", "port"), [("a", "a", 1883), ("[::1]:9", "::1", 9), ("a.b:1", "a.b", 1)]
)
def test_address_parse_valid_text_gives_host_and_port(text, host, port):
    assert Address.parse(text) == Address(host, port)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (r'data_dir = "C:\Users\lab"', "line 2, .* with / or in single quotes"),
        (r'data_dir = "data\new\tests"', "data_dir: .* with / or in single quotes"),
        ('data_dir = "~no such user/data"', "data_dir: .* not a known home directory"),
        ("site = \u201clab\u201d", "plain quotes"),
        ("site =\xa0'lab'", "no-break space"),
        ("site = lab", "text in quotes"),
        ("alarms.warning_mm = 2,5", "decimal point"),
        ("alarms.warning_mm = 2.5 mm", "without its unit"),
        ("http.enabled = False", "lower case"),
        pytest.param(f"model.prior = '{'a' * 5000}'", "there is no file", id="long name"),
        pytest.param("alarms.confirm = " + "9" * 5000, "line 2: .* digits", id="long number"),
        pytest.param("a" + ".a" * 50_000 + " = 1", "line 2: .* levels", id="deep"),
        pytest.param("#" * 1_000_000, "limit of 1 MB", id="large"),
    ],
)
def test_load_config_common_typo_gives_hint(tmp_path, line, expected):
    with pytest.raises(InputError, match=expected):
        load_text(tmp_path, f"structure = 'a'\n{line}\n")


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_load_config_other_encoding_asks_for_utf_8(tmp_path, encoding):
    (tmp_path / "rig.toml").write_text("site = 'Zürich'", encoding=encoding)
    with pytest.raises(InputError, match="line 1 is not UTF-8; save it as UTF-8"):
        load_config(tmp_path / "rig.toml")


def test_load_config_unsafe_settings_lists_all(tmp_path):
    text = """
        [array]
        backend = "scpi"
        wiring = { amplifier_gain = 20, scope_row = 1 }
        generator.address = "127.0.0.1:1"
        scope.address = "127.0.0.1:2"
        switch.address = "127.0.0.1:3"
        [frame]
        backend = "instron"
        address = "the frame"
        [fatigue]
        mean_kn = 11
        amplitude_kn = 9
        frequency_hz = 5
        [limits]
        min_load_kn = -1
        max_load_kn = 19
        travel_mm = 2
    """
    with pytest.raises(InputError) as error_info:
        load_text(tmp_path, f'data_dir = "d"\n{text}')
    for fragment in (
        "array: row 1 would join",
        "frame: address 'the frame'",
        "limits: the test starts unloaded",
    ):
        assert fragment in str(error_info.value)


def test_array_signal_gain_overrides_array_gain(tmp_path):
    signals = "[{actuator = 1, sensor = 4}, {actuator = 2, sensor = 5, gain_db = 12}]"
    array = load_text(
        tmp_path, f'data_dir = "d"\n[array]\nbackend = "simulator"\ngain_db = 6\nsignals = {signals}'
    ).array
    assert [(signal.path, signal.gain_db) for signal in array.acquisition.definitions] == [
        ("1-4", 6),
        ("2-5", 12),
    ]
