"""Grove's kinds, its configuration, and the names and labels of what it generates."""
