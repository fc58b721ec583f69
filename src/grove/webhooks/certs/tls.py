"""The webhook server's TLS contexts."""

import ssl
import tempfile
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import structlog
from cryptography import x509
from prometheus_client import Counter, Gauge

from grove.webhooks import WebhookError
from grove.webhooks.certs import pki
from grove.webhooks.certs.pki import CERTIFICATE, KEY

log = structlog.get_logger()

_FILES = (CERTIFICATE, KEY)

CERTIFICATE_READS = Counter("certwatcher_read_certificate_total", "Attempts to load a certificate.")
CERTIFICATE_ERRORS = Counter(
    "certwatcher_read_certificate_errors_total", "Attempts to load a certificate that failed."
)
CERTIFICATE_EXPIRY = Gauge(
    "grove_webhook_certificate_expiry_timestamp_seconds",
    "When the certificate that this replica serves expires.",
    ["mode"],
)


class KeyPair(NamedTuple):
    certificate: bytes
    expires: datetime
    context: ssl.SSLContext


def load(certificate: bytes, key: bytes) -> KeyPair:
    """Loads a pair into a new context, since a bad pair would break a context in use.

    Raises OSError or ValueError.
    """
    CERTIFICATE_READS.inc()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with (
        CERTIFICATE_ERRORS.count_exceptions(),
        tempfile.NamedTemporaryFile(buffering=0) as file,  # The ssl module reads only files.
    ):
        file.write(certificate + b"\n" + key)
        # Without a password, OpenSSL would ask the terminal for that of an encrypted key.
        context.load_cert_chain(file.name, password="")
        expires = x509.load_pem_x509_certificates(certificate)[0].not_valid_after_utc
    log.info("Loaded a serving certificate", expires=expires.isoformat())
    return KeyPair(certificate, expires, context)


def reloading_context(current: Callable[[], KeyPair], mode: str) -> ssl.SSLContext:
    """Returns a context that calls `current` for the pair at each handshake."""

    def choose(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        connection.context = current().context

    def expiry() -> float:
        return current().expires.timestamp()

    CERTIFICATE_EXPIRY.labels(mode).set_function(expiry)
    listening = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    listening.sni_callback = choose
    return listening


def self_signed(host: str) -> tuple[ssl.SSLContext, bytes]:
    """Returns a context with a new key, and the certificate that callers must trust."""
    key = pki.new_key()
    pair = load(pki.self_signed_pem(key, host), pki.key_pem(key))
    return pair.context, pair.certificate


def from_folder(folder: Path) -> ssl.SSLContext:
    """Returns a context that rereads the files at each handshake, and keeps the last valid pair."""
    try:
        return reloading_context(_Folder(folder).current, "manual")
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise WebhookError(
            f"cannot load {' and '.join(_FILES)} from {folder}: {cause}; "
            "mount them there, or correct server.webhooks.serverCertDir"
        ) from error


class _Folder:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._tried = self._read()
        self._pair = load(*self._tried)

    def current(self) -> KeyPair:
        try:
            if (contents := self._read()) != self._tried:
                self._tried = contents
                self._pair = load(*contents)
        except (OSError, ValueError) as error:
            log.warning("Keeping the old serving certificate", error=str(error))
        return self._pair

    def _read(self) -> list[bytes]:
        return [(self._path / name).read_bytes() for name in _FILES]
