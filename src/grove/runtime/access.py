"""Builds what a request needs from a kubeconfig's context or a pod's service account.

The result is kubectl's server and identity, or else an error that names the field. Unlike kubectl,
Grove sends no token or password to a server whose certificate it has not verified.
"""

import base64
import ipaddress
import math
import os
import ssl
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote

import orjson
from yarl import URL

from grove.runtime import exec_plugin
from grove.runtime.kubeconfig import AuthProvider, Cluster, User, content_of

_REREAD_FILES_AFTER = 60.0
_REFRESH_BEFORE_EXPIRY = 60.0


@dataclass(frozen=True)
class Access:
    """Everything needed to send one request."""

    server: str
    tls: ssl.SSLContext
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    server_name: str | None
    proxy: URL | None
    proxy_headers: Mapping[str, str] = field(repr=False)
    refresh_at: float
    expires_at: float
    """The credentials may be used until then, also while they are being refreshed."""


@dataclass(frozen=True)
class _AuthInfo:
    """An Authorization header, a client certificate, or both."""

    authorization: str = field(default="", repr=False)
    certificate_and_key: bytes = field(default=b"", repr=False)
    expires_at: float | None = None
    """None for credentials from files, which do not say when they will change."""


def of_service_account(folder: Path) -> Access:
    """Load the pod's token and authority, or raise `ValueError` or `OSError`."""
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    server = URL.build(scheme="https", host=host, port=int(port))
    token, authority = (folder / "token").read_text(), (folder / "ca.crt").read_bytes()
    if not (token and authority):
        raise ValueError(f"{folder / ('ca.crt' if token else 'token')} is empty")
    data = base64.b64encode(authority).decode()
    cluster = Cluster.read({"server": str(server), "certificate-authority-data": data}, "the pod")
    return _access(cluster, User(), _AuthInfo(f"Bearer {token}"))


async def of_context(cluster: Cluster, user: User, *, may_prompt: bool) -> Access:
    """Load a context's credentials, or raise `ValueError` or `OSError`."""
    if _server(cluster).scheme == "http":  # As kubectl does, for instance behind `kubectl proxy`.
        return _access(cluster, user, _AuthInfo())
    auth = _AuthInfo(_static_authorization(user), user.certificate_and_key())
    if user.auth_provider and not auth.authorization:
        auth = _AuthInfo(f"Bearer {_id_token(user.auth_provider)}", auth.certificate_and_key)
    if user.exec and not (auth.authorization or auth.certificate_and_key):
        auth = _from_plugin(await exec_plugin.run(user.exec, cluster, may_prompt=may_prompt))
    if auth.authorization and cluster.insecure_skip_tls_verify:
        raise ValueError(
            "with insecure-skip-tls-verify, anyone on the way could take the token or password; "
            "give certificate-authority instead, and tls-server-name if the name differs"
        )
    return _access(cluster, user, auth)


def _static_authorization(user: User) -> str:
    if token := _file_token(user) or user.token:
        return f"Bearer {token}"
    return _basic(user.username, user.password) if user.username else ""


def _basic(name: str, password: str) -> str:
    return f"Basic {base64.b64encode(f'{name}:{password}'.encode()).decode()}"


def _file_token(user: User) -> str:
    """Read `tokenFile`. While it is unreadable or empty, `token` may stand in for it."""
    try:
        content = content_of(user.token_file, "tokenFile") if user.token_file else b""
    except ValueError:
        if not user.token:
            raise
        return ""
    if not content.isascii():
        raise ValueError("the file in tokenFile is not plain ASCII text")
    return content.decode().strip()


def _id_token(provider: AuthProvider) -> str:
    """Return the OIDC token. It is never refreshed, since that may revoke kubectl's own."""
    if provider.name != "oidc":
        raise ValueError(f"auth-provider {provider.name} is not supported; use an exec plugin")
    token = provider.config.get("id-token") or ""
    with suppress(LookupError, TypeError, ValueError):
        claims = orjson.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        if claims["exp"] > time.time():
            return token
    raise ValueError(
        "auth-provider oidc has no valid id-token; run any kubectl command to refresh it, or use "
        "an exec plugin"
    )


def _from_plugin(status: exec_plugin.Status) -> _AuthInfo:
    expiry = status.expiration_timestamp
    expires_at = expiry.timestamp() if expiry and expiry.year > 1 else math.inf  # Go's zero time.
    authorization = status.token and f"Bearer {status.token}"
    return _AuthInfo(authorization, status.certificate_and_key(), expires_at)


def _access(cluster: Cluster, user: User, auth: _AuthInfo) -> Access:
    server, authorization = _server(cluster), auth.authorization.strip()
    if not authorization.isprintable():
        raise ValueError("the token contains a line break or another control character")
    headers = list(_impersonation(user))
    if not all((name + value).isprintable() for name, value in headers):
        raise ValueError("`as` or an `as-*` setting contains a control character")
    if authorization:
        headers.append(("Authorization", authorization))
    verifies = not cluster.insecure_skip_tls_verify
    proxy = proxy_for(server, cluster.proxy_url, os.environ)
    proxy_headers = _proxy_authorization(proxy) if proxy else {}
    if proxy and proxy_headers and proxy.scheme == "https" and not verifies:
        raise ValueError(
            "with insecure-skip-tls-verify, anyone on the way could take the proxy's password"
        )
    if server.scheme == "http":  # There is no tunnel, so the request itself goes to the proxy.
        headers += proxy_headers.items()
    return Access(
        server=cluster.server.rstrip("/"),
        tls=_tls_context(cluster.authority(), auth.certificate_and_key, verifies),
        headers=tuple(headers),
        server_name=cluster.tls_server_name or None,
        proxy=proxy and proxy.with_user(None),  # aiohttp's errors quote it.
        proxy_headers=proxy_headers,
        refresh_at=time.time() + _time_to_refresh(auth),
        expires_at=math.inf if auth.expires_at is None else auth.expires_at,
    )


def _time_to_refresh(auth: _AuthInfo) -> float:
    """Return a delay that shrinks near the expiry, since a plugin may answer from a cache."""
    if auth.expires_at is None:
        return _REREAD_FILES_AFTER
    left = auth.expires_at - time.time()
    return max(1, left / 2, left - _REFRESH_BEFORE_EXPIRY)


def _proxy_authorization(proxy: URL) -> dict[str, str]:
    if not (proxy.user or proxy.password):
        return {}
    return {"Proxy-Authorization": _basic(proxy.user or "", proxy.password or "")}


def _server(cluster: Cluster) -> URL:
    with suppress(ValueError):
        url = URL(cluster.server)
        extras = url.user or url.password or url.query_string or url.fragment
        if url.scheme in ("https", "http") and url.host and not extras:
            return url
    raise ValueError("the server must start with https://, and have no user name or query")


def _impersonation(user: User) -> Iterator[tuple[str, str]]:
    if user.as_user:
        yield "Impersonate-User", user.as_user
    if user.as_uid:
        yield "Impersonate-Uid", user.as_uid
    yield from (("Impersonate-Group", group) for group in user.as_groups)
    for key, values in user.as_user_extra.items():
        yield from ((f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values or ())


@lru_cache(maxsize=4)  # Connections are pooled by context, so equal inputs must give the same one.
def _tls_context(authority: bytes, certificate_and_key: bytes, verifies: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # Go trusts an intermediate by itself.
    if not verifies:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif not authority:
        context.load_default_certs()
    else:
        try:
            context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
        except (ssl.SSLError, ValueError):
            raise ValueError("certificate-authority holds no certificate in PEM") from None
    if certificate_and_key:
        with tempfile.NamedTemporaryFile(buffering=0) as file:  # The ssl module reads only files.
            file.write(certificate_and_key)
            try:
                # Without a password, OpenSSL would ask the terminal for that of an encrypted key.
                context.load_cert_chain(file.name, password="")
            except ssl.SSLError as error:
                cause = f"client-certificate and client-key are no usable pair in PEM: {error}"
                raise ValueError(cause) from None
    return context


_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def proxy_for(server: URL, proxy_url: str, environ: Mapping[str, str]) -> URL | None:
    """Choose the proxy as kubectl does: `proxy_url` wins over the variables. Raises `ValueError`.

    Python's own rules know no address ranges, and make no exception for loopback.
    """
    if proxy_url:
        return _parsed(proxy_url, "proxy-url")
    variable = f"{server.scheme.upper()}_PROXY"
    proxy = _variable(environ, variable)
    if not proxy or _is_exempt(server, _variable(environ, "NO_PROXY")):
        return None
    return _parsed(proxy if "://" in proxy else f"http://{proxy}", variable)


def _variable(environ: Mapping[str, str], name: str) -> str:
    return environ.get(name) or environ.get(name.lower(), "")


def _parsed(text: str, source: str) -> URL:
    """Parse a proxy's URL. The error does not quote it, since it may hold a password."""
    with suppress(ValueError):
        if (url := URL(text)).scheme in ("http", "https") and url.host:
            return url
    if text.startswith("socks"):
        raise ValueError(f"{source} names a SOCKS proxy, and Grove can use only an HTTP one")
    raise ValueError(f"{source} is not of the form http://HOST:PORT")


def _is_exempt(server: URL, no_proxy: str) -> bool:
    address = _address(server.raw_host or "")
    if server.raw_host == "localhost" or (address and address.is_loopback):
        return True
    entries = (entry.strip() for entry in no_proxy.lower().split(","))
    return any(_matches(entry, server, address) for entry in entries if entry)


def _matches(entry: str, server: URL, address: _Address | None) -> bool:
    """Match a NO_PROXY entry: `*`, a range, or an address or domain with an optional port."""
    if entry == "*":
        return True
    with suppress(ValueError):
        network = ipaddress.ip_network(entry, strict=False)
        return address is not None and address in network
    host, colon, port = entry.rpartition(":")
    if not colon:
        host, port = entry, ""
    if port not in ("", str(server.port)):
        return False
    if address is not None:
        return address == _address(host.strip("[]"))
    name = server.raw_host or ""
    if host.startswith((".", "*.")):  # Only the subdomains.
        return name.endswith(host.removeprefix("*"))
    return name == host or name.endswith(f".{host}")


def _address(host: str) -> _Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(host)
    return None
