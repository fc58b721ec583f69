"""Bindings, which name the levels of a network, and the constraints that refer to them."""
