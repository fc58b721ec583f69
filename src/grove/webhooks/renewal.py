"""What the certificate Secret should hold. It does no I/O, and reads no clock.

`ca.crt` starts with the authority that signs, and goes on with those that it replaces, for as
long as some replica may still serve with one of them.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from grove.webhooks import pki

CERTIFICATE, KEY, BUNDLE, AUTHORITY_KEY = "tls.crt", "tls.key", "ca.crt", "ca.key"
RENEW_BEFORE = timedelta(days=90)

_MAX_AUTHORITIES = 8
_SMALLEST_RSA_KEY = 2048
_UNUSABLE = (
    InvalidSignature,
    TypeError,
    UnsupportedAlgorithm,
    ValueError,
    x509.DuplicateExtension,
    x509.ExtensionNotFound,
    x509.InvalidVersion,
    x509.UnsupportedGeneralNameType,
)


class _Pair(NamedTuple):
    certificate: x509.Certificate
    key: pki.PrivateKey


class Renewal(NamedTuple):
    data: dict[str, bytes]
    trusted: list[x509.Certificate]

    @property
    def authority(self) -> x509.Certificate:
        return self.trusted[0]


def service_names(name: str, namespace: str, cluster_domain: str) -> list[str]:
    """The API server asks for the first."""
    host = f"{name}.{namespace}.svc"
    return [host, name, f"{name}.{namespace}", f"{host}.{cluster_domain}"]


def renew(
    data: Mapping[str, bytes],
    hosts: Sequence[str],
    now: datetime,
    *,
    in_use: x509.Certificate | None = None,
    published: Iterable[bytes] = (),
    retire: bool = False,
) -> Renewal:
    """Whatever is sound stays byte for byte, so replicas that agree write nothing.

    `in_use` is the authority of what this replica serves, and `published` are the bundles that
    the API server trusts. `retire` says that `in_use` has been so for long enough that every
    replica has had the time to follow.
    """
    result, stored = dict(data), _certificates(data.get(BUNDLE, b""))
    signer = _pair(stored, data.get(AUTHORITY_KEY, b""), now)
    if signer is None or not _can_sign(signer.certificate):
        key = pki.new_key()
        signer = _Pair(pki.new_authority(key, now), key)
        result[AUTHORITY_KEY] = pki.key_pem(key)

    relied_on = [each for bundle in published for each in _certificates(bundle)]
    if signer.certificate not in relied_on:
        others = [*filter(None, [in_use]), *stored, *relied_on]
    elif retire and in_use == signer.certificate:
        others = []
    else:  # A replica that missed a retirement does not undo it.
        others = [*(each for each in relied_on if each == in_use), *stored]
    candidates = dict.fromkeys([signer.certificate, *others])
    trusted = [each for each in candidates if each.not_valid_after_utc > now][:_MAX_AUTHORITIES]
    if set(trusted) != set(stored):
        result[BUNDLE] = pki.pem(trusted)

    leaf = _pair(_certificates(data.get(CERTIFICATE, b"")), data.get(KEY, b""), now)
    served = _hosts_served(leaf.certificate, signer.certificate) if leaf else []
    if hosts[0] not in served:
        # While the Service is renamed, replicas with the old name must find theirs too.
        key, names = pki.new_key(), list(dict.fromkeys([*hosts, *served]))
        result[CERTIFICATE] = pki.pem([pki.issue(key, names, *signer, now)])
        result[KEY] = pki.key_pem(key)
    return Renewal(result, trusted)


def _certificates(content: bytes) -> list[x509.Certificate]:
    with suppress(*_UNUSABLE):
        return x509.load_pem_x509_certificates(content)
    return []


def _pair(chain: Sequence[x509.Certificate], key_pem: bytes, now: datetime) -> _Pair | None:
    """The first certificate and its key, unless either is unusable or it is due for renewal."""
    with suppress(*_UNUSABLE):
        key = load_pem_private_key(key_pem, password=None)
        if isinstance(key, ec.EllipticCurvePrivateKey) or (
            isinstance(key, rsa.RSAPrivateKey) and key.key_size >= _SMALLEST_RSA_KEY
        ):
            for first in chain[:1]:
                fresh = first.not_valid_before_utc <= now < first.not_valid_after_utc - RENEW_BEFORE
                if fresh and first.public_key() == key.public_key():
                    return _Pair(first, key)
    return None


def _can_sign(certificate: x509.Certificate) -> bool:
    with suppress(*_UNUSABLE):
        return certificate.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
    return False


def _hosts_served(leaf: x509.Certificate, authority: x509.Certificate) -> list[str]:
    with suppress(*_UNUSABLE):
        leaf.verify_directly_issued_by(authority)
        names = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        return names.get_values_for_type(x509.DNSName)
    return []
