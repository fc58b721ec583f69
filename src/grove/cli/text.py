"""Text for a terminal."""


def printable(text: str) -> str:
    """Text from a file or the cluster must not be able to steer the terminal."""
    return "".join(char if char.isprintable() else " " for char in text)
