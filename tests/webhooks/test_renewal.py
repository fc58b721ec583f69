"""What the certificate Secret should hold."""

import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import rsa
from hypothesis import given
from hypothesis import strategies as st

from grove.webhooks.certs import pki, tls
from grove.webhooks.certs.pki import renew, service_names

NOW, DAY = datetime.now(UTC), timedelta(days=1)
HOSTS = service_names("grove-operator", "ns", "cluster.local")
FIRST = renew({}, HOSTS, NOW)


def changed(renewal, before=FIRST):
    return {name for name, value in renewal.data.items() if value != before.data.get(name)}


def bundle(renewal):
    return x509.load_pem_x509_certificates(renewal.data["ca.crt"])


def again(renewal, **replica):
    """Once its bundle is published."""
    return renew(renewal.data, HOSTS, NOW, published=[renewal.data["ca.crt"]], **replica)


def shake_hands(served, trusted, host=HOSTS[0]):
    """OpenSSL's verdict, at its strictest."""
    caller = ssl.create_default_context(cadata=trusted.data["ca.crt"].decode())
    caller.verify_flags |= ssl.VERIFY_X509_STRICT
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = caller.wrap_bio(back, there, server_hostname=host)
    pair = tls.load(served.data["tls.crt"], served.data["tls.key"])
    for end in (client, pair.context.wrap_bio(there, back, server_side=True)):
        with pytest.raises(ssl.SSLWantReadError):
            end.do_handshake()
    client.do_handshake()
    return client.getpeercert()


def test_a_new_certificate_has_every_name_of_the_service():
    names = [name for _, name in shake_hands(FIRST, FIRST)["subjectAltName"]]

    assert sorted(names) == [
        "grove-operator",
        "grove-operator.ns",
        "grove-operator.ns.svc",
        "grove-operator.ns.svc.cluster.local",
    ]
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands(FIRST, renew({}, HOSTS, NOW))


@pytest.mark.parametrize(("days", "renewed"), [(274, set()), (276, {"tls.crt", "tls.key"})])
def test_the_certificate_is_renewed_90_days_early_by_the_same_authority(days, renewed):
    assert changed(renew(FIRST.data, HOSTS, NOW + days * DAY)) == renewed


def test_an_authority_is_replaced_early_and_trusted_until_it_is_retired():
    old = renew({}, HOSTS, NOW - 3561 * DAY)
    old = renew(old.data, HOSTS, NOW - 10 * DAY)

    new = renew(old.data, HOSTS, NOW, in_use=old.authority, retire=True)

    assert bundle(new) == [new.authority, old.authority]
    assert shake_hands(old, new) != shake_hands(new, new)
    assert again(new, in_use=old.authority, retire=True) == again(new, in_use=new.authority) == new
    retired = again(new, in_use=new.authority, retire=True)
    assert bundle(retired) == [new.authority]
    assert again(retired, in_use=old.authority) == retired


def test_a_sound_secret_of_another_authority_does_not_displace_the_published_one():
    other = renew({}, HOSTS, NOW)

    merged = renew(other.data, HOSTS, NOW, published=[FIRST.data["ca.crt"]])

    assert bundle(merged) == [other.authority, FIRST.authority]


@pytest.mark.parametrize(
    "memory",
    [{"in_use": FIRST.authority}, {"published": [b"", FIRST.data["ca.crt"]]}],
    ids=["by us", "by others"],
)
def test_after_a_blanking_what_is_being_served_stays_trusted(memory):
    new = renew({"tls.crt": b"", "tls.key": b""}, HOSTS, NOW, **memory)

    assert new.data["ca.key"] != FIRST.data["ca.key"]
    assert shake_hands(FIRST, new) != shake_hands(new, new)


def test_blanking_without_end_neither_grows_the_bundle_nor_drops_what_is_served():
    latest = FIRST
    for _ in range(20):
        latest = renew({}, HOSTS, NOW, in_use=FIRST.authority, published=[latest.data["ca.crt"]])

    assert len(bundle(latest)) == 8
    assert FIRST.authority in bundle(latest)


def test_the_rsa_authority_of_another_operator_is_adopted():
    key = rsa.generate_private_key(65537, 2048)
    theirs = {"ca.crt": pki.pem([pki.new_authority(key, NOW)]), "ca.key": pki.key_pem(key)}

    adopted = renew(theirs, HOSTS, NOW)

    assert theirs.items() < adopted.data.items()
    assert shake_hands(adopted, adopted)


def test_replicas_with_two_names_for_the_service_agree():
    other = service_names("renamed", "ns", "cluster.local")

    both = renew(FIRST.data, other, NOW)

    assert renew(both.data, HOSTS, NOW) == both
    assert shake_hands(both, both, other[0]) == shake_hands(both, both, HOSTS[0])


_PARTS = [*FIRST.data.values(), *renew({}, HOSTS, NOW).data.values()]
_CONTENT = st.sampled_from([*_PARTS, *(part[:99] + part[103:] for part in _PARTS)]) | st.binary()


@given(st.dictionaries(st.sampled_from([*FIRST.data, "theirs"]), _CONTENT), st.booleans())
def test_whatever_the_secret_holds_one_write_makes_it_sound(damage, from_sound):
    data = (FIRST.data if from_sound else {}) | damage

    mended = renew(data, HOSTS, NOW)

    assert shake_hands(mended, mended)
    assert renew(mended.data, HOSTS, NOW) == mended
    assert mended.data.get("theirs") == data.get("theirs")
