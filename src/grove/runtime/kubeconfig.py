"""Reads kubeconfigs as kubectl does: merges the files, and gives a context's cluster and user.

Errors are `ValueError` or `OSError`. They name a field and never quote its value, which may be a
secret.
"""

import base64
import difflib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic.alias_generators import to_camel

_HOST_NAME = re.compile(r"([\w:-]{1,63}\.)*[\w:-]{1,63}\.?", re.ASCII)


def _beside_kubeconfig(path: str, info: ValidationInfo) -> str:
    assert isinstance(info.context, Path)
    return os.path.normpath(info.context.parent / path)  # As in Go, `..` ignores symbolic links.


def _command(command: str, info: ValidationInfo) -> str:
    """Resolve a path against the kubeconfig. A bare name is left for PATH."""
    return _beside_kubeconfig(command, info) if os.sep in command else command


def _decoded(text: object) -> bytes:
    if not isinstance(text, str):
        raise ValueError("should be text in base64")
    return base64.b64decode("".join(text.split()), validate=True)


_Data = Annotated[bytes, BeforeValidator(_decoded)]
_File = Annotated[str, AfterValidator(_beside_kubeconfig)]


class Fields(BaseModel):
    """A part of a kubeconfig. As in Go, a null or empty value counts as absent."""

    model_config = ConfigDict(alias_generator=to_camel, frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value not in (None, "")}

    @classmethod
    def read(cls, data: object, what: str, file: Path | None = None) -> Self:
        """Validate `data`, or raise `ValueError`. Relative paths start from the `file`."""
        try:
            return cls.model_validate(data, context=file)
        except ValidationError as invalid:
            error = invalid.errors()[0]
            rule = "should be a mapping" if error["type"] == "model_type" else error["msg"]
            parts = what, ".".join(map(str, error["loc"])), rule.removeprefix("Value error, ")
            raise ValueError(": ".join(filter(None, parts))) from None


class _Entry(Fields):
    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"))


class Extension(Fields):
    name: str
    extension: Any = None


class Cluster(_Entry):
    server: str
    certificate_authority: _File = ""
    certificate_authority_data: _Data = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[Extension, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        _at_most_one(
            self, "certificate_authority", "certificate_authority_data", "insecure_skip_tls_verify"
        )
        if self.tls_server_name and not _HOST_NAME.fullmatch(self.tls_server_name):
            raise ValueError("tls-server-name is not a host name")
        return self

    def authority(self) -> bytes:
        """Return the CA certificates, or nothing if the system's authorities apply."""
        file, data = self.certificate_authority, self.certificate_authority_data
        return content_of(file, "certificate-authority") if file else data


class Variable(Fields):
    name: str
    value: str = ""


class Exec(Fields):
    api_version: Literal["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"]
    command: Annotated[str, AfterValidator(_command)]
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = "IfAvailable"


class AuthProvider(Fields):
    name: str
    config: dict[str, str | None] = {}


class User(_Entry):
    token: str = ""
    token_file: Annotated[_File, Field(alias="tokenFile")] = ""
    username: str = ""
    password: str = ""
    client_certificate: _File = ""
    client_certificate_data: _Data = b""
    client_key: _File = ""
    client_key_data: _Data = b""
    exec: Exec | None = None
    auth_provider: AuthProvider | None = None
    as_user: Annotated[str, Field(alias="as")] = ""
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...] | None] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        _at_most_one(self, "token", "username")
        _at_most_one(self, "token_file", "username")
        _at_most_one(self, "client_certificate", "client_certificate_data")
        _at_most_one(self, "client_key", "client_key_data")
        _at_most_one(self, "exec", "auth_provider")
        if self.has_certificate and not (self.client_key or self.client_key_data):
            raise ValueError("a client certificate needs client-key or client-key-data")
        if (self.as_uid or self.as_groups or self.as_user_extra) and not self.as_user:
            raise ValueError("as-uid, as-groups and as-user-extra need a user in `as`")
        return self

    @property
    def has_certificate(self) -> bool:
        return bool(self.client_certificate or self.client_certificate_data)

    def certificate_and_key(self) -> bytes:
        if not self.has_certificate:
            return b""
        certificate = self.client_certificate_data or content_of(
            self.client_certificate, "client-certificate"
        )
        key = self.client_key_data or content_of(self.client_key, "client-key")
        return certificate + b"\n" + key


class _Context(_Entry):
    cluster: str
    user: str = ""
    namespace: str = ""


def _at_most_one(entry: _Entry, *names: str) -> None:
    given = [str(type(entry).model_fields[name].alias) for name in names if getattr(entry, name)]
    if len(given) > 1:
        raise ValueError(f"it has {' and '.join(given)}; keep one")


def content_of(file: str, field: str) -> bytes:
    """Read a file. The error omits the path, where people paste the secret by mistake."""
    try:
        content = Path(file).read_bytes()
    except OSError as error:
        raise ValueError(f"cannot read the file in {field}: {error.strerror}") from None
    if not content.strip():
        raise ValueError(f"the file in {field} is empty")
    return content


class Context(NamedTuple):
    name: str
    namespace: str
    cluster: Cluster
    user: User


E = TypeVar("E", bound=_Entry)


@dataclass(frozen=True)
class Kubeconfig:
    current_context: str
    entries: dict[tuple[str, str], tuple[object, Path]]
    """Each entry and its file, by section and name. An entry is validated only when used."""

    @classmethod
    def merged(cls, files: Sequence[Path]) -> Self:
        """Merge the files that exist. The first to set a value or to name an entry wins."""
        current, entries = "", dict[tuple[str, str], tuple[object, Path]]()
        for file in reversed(files):
            content = _read(file)
            current = str(content.get("current-context") or current)
            entries |= {key: (entry, file.absolute()) for key, entry in _entries(content).items()}
        return cls(current, entries)

    @property
    def contexts(self) -> list[str]:
        return [name for section, name in self.entries if section == "context"]

    def context(self, name: str | None) -> Context:
        """Return the named context, or by default the current one."""
        if not (name := name or self.current_context):
            raise ValueError("it sets no current-context")
        if name not in (known := self.contexts):
            near = difflib.get_close_matches(name, known, n=1)
            listing = ", ".join(known[:10]) or "none"
            advice = f"did you mean {near[0]!r}?" if near else f"it has {listing}"
            raise ValueError(f"it has no context with name {name}; {advice}")
        context = self._entry(_Context, "context", name)
        user = User()
        if context.user or ("user", "") in self.entries:
            user = self._entry(User, "user", context.user)
        cluster = self._entry(Cluster, "cluster", context.cluster)
        return Context(name, context.namespace, cluster, user)

    def _entry(self, model: type[E], section: str, name: str) -> E:
        if (section, name) not in self.entries:
            raise ValueError(f"it has no {section} with name {name}")
        entry, file = self.entries[section, name]
        return model.read(entry or {}, f"{section} {name}", file)


class _Loader(yaml.CSafeLoader):
    """Reads a date and a lone `=` as text, as kubectl does."""


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def _read(file: Path) -> dict[str, Any]:
    try:
        content = next(yaml.load_all(file.read_bytes(), _Loader), None)
    except FileNotFoundError:
        return {}
    except (yaml.YAMLError, LookupError, ValueError) as error:  # The last two are for a bad tag.
        mark = getattr(error, "problem_mark", None)  # Its message would quote the line.
        raise ValueError(f"not valid YAML{f' in line {mark.line + 1}' if mark else ''}") from None
    if content is not None and not isinstance(content, dict):
        raise ValueError("it does not hold clusters, users and contexts")
    return content or {}


def _entries(content: dict[str, Any]) -> dict[tuple[str, str], object]:
    found: dict[tuple[str, str], object] = {}
    for section in ("cluster", "user", "context"):
        listed = content.get(f"{section}s") or []
        if not isinstance(listed, list) or not all(isinstance(entry, dict) for entry in listed):
            raise ValueError(f"{section}s should be a list of entries with a name")
        for entry in listed:
            if (key := (section, str(entry.get("name", "")))) in found:
                raise ValueError(f"two {section}s have the name {key[1]}; remove one")
            found[key] = entry.get(section)
    return found
