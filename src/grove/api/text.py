"""Text that is shown to users."""


def printable(text: str) -> str:
    """Replace control characters, which could steer a terminal or break an HTTP header."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else " " for char in text)
