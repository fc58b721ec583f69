"""Chooses the proxy for an API server, by the rules of kubectl.

Python's own rules differ: they know no address ranges, and make no exception for loopback.
"""

import ipaddress
from collections.abc import Mapping
from contextlib import suppress

from yarl import URL

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def proxy_for(server: URL, proxy_url: str, environ: Mapping[str, str]) -> URL | None:
    """`proxy_url` is the kubeconfig's, which wins over the variables. Raises `ValueError`."""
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
    """The error does not quote the URL, which may hold a password."""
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
    entries = (each.strip() for each in no_proxy.lower().split(","))
    return any(_matches(each, server, address) for each in entries if each)


def _matches(entry: str, server: URL, address: _Address | None) -> bool:
    """An entry is `*`, a range of addresses, or an address or a domain with an optional port."""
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
