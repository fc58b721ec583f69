"""Turns what `insight` found into lines of text, and into JSON."""
