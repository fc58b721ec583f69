"""The webhook server: admission, its certificates, and its registration with the API server."""


class WebhookError(Exception):
    """The webhooks cannot be served. The message says what to do about it."""
