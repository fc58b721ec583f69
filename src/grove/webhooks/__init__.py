"""The admission server: defaulting, validation and the authorizer."""


class WebhookError(Exception):
    """Admission cannot be served. The message says what to do about it."""
