"""The admission server's TLS contexts."""

import ssl
import tempfile
from pathlib import Path

import structlog

from grove.webhooks import WebhookError, pki

log = structlog.get_logger()

_FILES = ("tls.crt", "tls.key")


def self_signed(host: str) -> tuple[ssl.SSLContext, bytes]:
    """A context for this process alone, and the certificate that callers must trust."""
    key = pki.new_key()
    certificate = pki.self_signed_pem(key, host)
    with tempfile.TemporaryDirectory() as folder:  # The ssl module reads only files.
        for name, content in zip(_FILES, (certificate, pki.key_pem(key)), strict=True):
            Path(folder, name).write_bytes(content)
        return _load(Path(folder)), certificate


def from_folder(folder: Path) -> ssl.SSLContext:
    """A context that follows the files: each handshake gets the last pair that was sound."""
    try:
        pair = _Pair(folder)
    except OSError as error:
        raise WebhookError(
            f"cannot load {' and '.join(_FILES)} from {folder}: {error.strerror}; "
            "mount them there, or correct server.webhooks.serverCertDir"
        ) from error

    def choose(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        connection.context = pair.current()

    listening = pair.current()
    listening.sni_callback = choose
    return listening


class _Pair:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._tried = self._version()
        self._context = _load(folder)

    def current(self) -> ssl.SSLContext:
        try:
            if (version := self._version()) != self._tried:
                self._tried = version
                # Into a new context: a pair that does not match would ruin the one in use.
                self._context = _load(self._folder)
                log.info("Loaded a new serving certificate")
        except OSError as error:
            log.warning("Keeping the old serving certificate", error=str(error))
        return self._context

    def _version(self) -> list[bytes]:
        return [(self._folder / name).read_bytes() for name in _FILES]


def _load(folder: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    # Without a password, OpenSSL would ask the terminal for that of an encrypted key.
    context.load_cert_chain(folder / _FILES[0], folder / _FILES[1], password="")
    return context
