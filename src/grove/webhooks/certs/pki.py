"""Makes keys and certificates, and decides what the certificate Secret should hold.

`ca.crt` starts with the authority that signs, and goes on with those that it replaces, for as
long as some replica may still serve with one of them.
"""

import ipaddress
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

PrivateKey = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey

_AUTHORITY = x509.Name(
    [
        x509.NameAttribute(NameOID.ORGANIZATION_NAME, "Grove"),
        x509.NameAttribute(NameOID.COMMON_NAME, "Grove-CA"),
    ]
)
_SERVER = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "grove")])
_YEAR = timedelta(days=365)
_CLOCK_SKEW = timedelta(hours=1)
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


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key: PrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )


def pem(certificates: Iterable[x509.Certificate]) -> bytes:
    return b"".join(
        certificate.public_bytes(serialization.Encoding.PEM) for certificate in certificates
    )


def self_signed_pem(key: PrivateKey, host: str) -> bytes:
    """Makes a self-signed serving certificate for an IP address or a DNS name."""
    certificate = (
        _builder(_SERVER, key, _SERVER, datetime.now(UTC), _YEAR)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_alternative_names([host]), critical=False)
    )
    return pem([certificate.sign(key, hashes.SHA256())])


def new_authority(key: PrivateKey, now: datetime) -> x509.Certificate:
    signing_only = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        _builder(_AUTHORITY, key, _AUTHORITY, now, 10 * _YEAR)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signing_only, critical=True)
        .sign(key, hashes.SHA256())
    )


def issue(
    key: PrivateKey,
    hosts: Sequence[str],
    authority: x509.Certificate,
    authority_key: PrivateKey,
    now: datetime,
) -> x509.Certificate:
    # Successive CAs share one name, so only the key identifier tells them apart.
    signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key())
    return (
        _builder(_SERVER, key, authority.subject, now, _YEAR)
        .add_extension(signer, critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(_alternative_names(hosts), critical=False)
        .sign(authority_key, hashes.SHA256())
    )


def _builder(
    subject: x509.Name, key: PrivateKey, issuer: x509.Name, now: datetime, life: timedelta
) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + life)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _alternative_names(hosts: Iterable[str]) -> x509.SubjectAlternativeName:
    return x509.SubjectAlternativeName(map(_alternative_name, hosts))


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


class _CertificateAndKey(NamedTuple):
    certificate: x509.Certificate
    key: PrivateKey


class Renewal(NamedTuple):
    """The Secret's new data, and the CAs in its bundle, of which the first signs."""

    data: dict[str, bytes]
    trusted: list[x509.Certificate]

    @property
    def authority(self) -> x509.Certificate:
        return self.trusted[0]


def service_names(name: str, namespace: str, cluster_domain: str) -> list[str]:
    """Returns the Service's DNS names. The API server verifies the first."""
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
    """Returns the Secret's data with everything invalid or near its expiry replaced.

    Valid entries stay byte for byte, so replicas that agree write nothing. `in_use` is the CA of
    the certificate that this replica serves, and `published` are the bundles that the API server
    trusts. `retire` says that every replica has had time to switch to `in_use`.
    """
    result, stored = dict(data), _certificates(data.get(BUNDLE, b""))
    signer = _valid_pair(stored, data.get(AUTHORITY_KEY, b""), now)
    if signer is None or not _can_sign(signer.certificate):
        key = new_key()
        signer = _CertificateAndKey(new_authority(key, now), key)
        result[AUTHORITY_KEY] = key_pem(key)

    relied_on = [ca for bundle in published for ca in _certificates(bundle)]
    if signer.certificate not in relied_on:
        others = [*filter(None, [in_use]), *stored, *relied_on]
    elif retire and in_use == signer.certificate:
        others = []
    else:  # A replica that missed a retirement does not undo it.
        others = [*(ca for ca in relied_on if ca == in_use), *stored]
    candidates = dict.fromkeys([signer.certificate, *others])
    trusted = [ca for ca in candidates if ca.not_valid_after_utc > now][:_MAX_AUTHORITIES]
    if set(trusted) != set(stored):
        result[BUNDLE] = pem(trusted)

    leaf = _valid_pair(_certificates(data.get(CERTIFICATE, b"")), data.get(KEY, b""), now)
    served = _hosts_served(leaf.certificate, signer.certificate) if leaf else []
    if hosts[0] not in served:
        # While the Service is renamed, replicas with the old name must find theirs too.
        key, names = new_key(), list(dict.fromkeys([*hosts, *served]))
        result[CERTIFICATE] = pem([issue(key, names, *signer, now)])
        result[KEY] = key_pem(key)
    return Renewal(result, trusted)


def _certificates(content: bytes) -> list[x509.Certificate]:
    with suppress(*_UNUSABLE):
        return x509.load_pem_x509_certificates(content)
    return []


def _valid_pair(
    chain: Sequence[x509.Certificate], key_pem: bytes, now: datetime
) -> _CertificateAndKey | None:
    """Returns the first certificate with its key, or None if unusable or due for renewal."""
    with suppress(*_UNUSABLE):
        key = load_pem_private_key(key_pem, password=None)
        if isinstance(key, ec.EllipticCurvePrivateKey) or (
            isinstance(key, rsa.RSAPrivateKey) and key.key_size >= _SMALLEST_RSA_KEY
        ):
            for first in chain[:1]:
                fresh = first.not_valid_before_utc <= now < first.not_valid_after_utc - RENEW_BEFORE
                if fresh and first.public_key() == key.public_key():
                    return _CertificateAndKey(first, key)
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
