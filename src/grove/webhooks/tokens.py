"""The random token at the end of a webhook's path, by which the API server is told from others.

Answers say what exists in the cluster, and by default an API server presents no credentials to a
webhook. Only someone who may read the webhook configurations knows the token.
"""

import secrets

from grove.webhooks.configurations import HOOKS


def new_token() -> str:
    return secrets.token_hex(16)


def lacks_token(path: str) -> bool:
    return path in ("", *(hook.path for hook in HOOKS))
