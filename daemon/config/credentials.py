"""Read the passwords and certificates that a config names."""

import ssl
from pathlib import Path

from lambwatch.daemon.config.mqtt import resolve_credential_path
from lambwatch.daemon.errors import InputError
from lambwatch.drivers.file_io.files import read_bytes

_MAX_PASSWORD_LENGTH = 4096


def read_password(path: Path, key: str = "mqtt.password_file") -> str:
    """Return the only line of the file `path`. `key` is the config key to name in an `InputError`."""
    try:
        lines = read_bytes(path).decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError(f"{path}: {key} must be UTF-8 text") from None
    if not lines or not 0 < len(lines[0]) <= _MAX_PASSWORD_LENGTH or any(lines[1:]):
        raise InputError(f"{path}: {key} must hold the password alone, on one line")
    return lines[0]


def load_certificate(context: ssl.SSLContext, cert_file: Path, key_file: Path | None, section: str) -> None:
    """Load a certificate and its key into `context`. `section` is the config section to name in errors."""
    cert, key = resolve_credential_path(cert_file), key_file and resolve_credential_path(key_file)

    def reject_encrypted_key() -> str:
        raise InputError(f"{key or cert}: the key is encrypted; provide it as a systemd credential instead")

    # Read both files first, because OpenSSL's error does not name the file that it could not open.
    for file in filter(None, (cert, key)):
        read_bytes(file)
    try:
        context.load_cert_chain(cert, key, reject_encrypted_key)
    except OSError as error:
        names = f", {key}: {section}.cert_file and {section}.key_file" if key else f": {section}.cert_file"
        raise InputError(f"{cert}{names} cannot be used: {error.strerror}") from None
