"""Queries on stored alerts and on the messages of the other topics."""

from collections.abc import Iterator

from lambwatch.daemon.messages import dic
from lambwatch.daemon.messages.core import Alert
from lambwatch.daemon.messages.forecast import ForecastMessage
from lambwatch.daemon.store.reader import StoreReader
from lambwatch.daemon.store.settings import define_json_setting

STRAIN_FIELD = define_json_setting("dic-field", dic.StrainField)
"""The camera's latest strain field."""

_PAGE_SIZE = 1000
# A topic may have no message at all, and the search for one must not read the whole table.
_MAX_SEARCH_ROWS = 20_000


def count_alerts(store: StoreReader) -> int:
    return int(store.query_value("SELECT count(*) FROM alerts") or 0)


def iterate_crack_alerts(store: StoreReader) -> Iterator[Alert]:
    """Yield every crack alert, oldest first."""
    sql = "SELECT n, message FROM alerts WHERE n > ? AND kind = 'crack' ORDER BY n LIMIT ?"
    return (
        Alert.model_validate_json(text) for page in store.query_pages(sql, _PAGE_SIZE) for _, text in page
    )


def list_inspection_messages(store: StoreReader, seq: int) -> list[tuple[str, str]]:
    """Return the topic and JSON of each message stored between inspection `seq` and the next, in order."""
    return store.query("SELECT name, message FROM messages WHERE seq = ? ORDER BY n", [seq])


def iterate_other_messages(store: StoreReader, excluded_topic: str) -> Iterator[tuple[int, str, str]]:
    """Yield the `seq`, topic and JSON of each message that is not of `excluded_topic`, oldest first."""
    sql = "SELECT n, seq, name, message FROM messages WHERE n > ? AND name != ? ORDER BY n LIMIT ?"
    return (row[1:] for page in store.query_pages(sql, excluded_topic, _PAGE_SIZE) for row in page)


def find_latest_message(store: StoreReader, topic: str) -> str | None:
    """Return the JSON of the latest message of `topic` among the last 20,000 messages, if any."""
    text: str | None = store.query_value(
        "SELECT message FROM messages WHERE name = ? AND n > (SELECT max(n) - ? FROM messages)"
        " ORDER BY n DESC LIMIT 1",
        [topic, _MAX_SEARCH_ROWS],
    )
    return text


def find_latest_forecast(store: StoreReader, specimen: str | None) -> ForecastMessage | None:
    text = store.query_value(
        "SELECT message FROM messages WHERE name = 'forecast' AND json_extract(message, '$.specimen') IS ?"
        " ORDER BY n DESC LIMIT 1",
        [specimen],
    )
    return ForecastMessage.model_validate_json(text) if text else None


def find_conclusive_dic_message(store: StoreReader, first_seq: int, last_seq: int) -> dic.DicMessage | None:
    """Return the latest result in the inclusive range that shows a crack, or no crack under load."""
    # The `seq` column is the last inspection when the message was stored, not the image's inspection.
    text = store.query_value(
        "SELECT message FROM messages WHERE seq BETWEEN ?1 AND ?2 + ?3 AND name = ?4"
        " AND json_extract(message, '$.seq') BETWEEN ?1 AND ?2"
        " AND (json_extract(message, '$.result') = 'crack'"
        # `agrees` is null for an unloaded image, in which a crack is closed.
        " OR json_extract(message, '$.result') = 'none' AND json_extract(message, '$.agrees') NOTNULL)"
        " ORDER BY seq DESC, n DESC LIMIT 1",
        [first_seq, last_seq, _MAX_SEARCH_ROWS, dic.TOPIC],
    )
    return dic.DicMessage.model_validate_json(text) if text else None


def find_inspection_message(store: StoreReader, topic: str, seq: int) -> str | None:
    """Return the JSON of the message of `topic` that describes inspection `seq`, if any."""
    text: str | None = store.query_value(
        "SELECT message FROM messages WHERE seq BETWEEN ?1 AND ?1 + ?2 AND name = ?3"
        " AND json_extract(message, '$.seq') = ?1 ORDER BY seq LIMIT 1",
        [seq, _MAX_SEARCH_ROWS, topic],
    )
    return text
