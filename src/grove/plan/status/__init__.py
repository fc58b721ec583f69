"""Computes each kind's status. Pods roll up into cliques, cliques into groups, both into sets."""
