"""Text that is shown to users."""


def printable(text: str) -> str:
    """Text from a file or the cluster must not steer a terminal, or break an HTTP header."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else " " for char in text)
