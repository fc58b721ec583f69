"""The certificates that the webhook server presents."""
