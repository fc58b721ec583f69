"""Reads and writes manifests as kubectl does, and remembers the line of every field."""
