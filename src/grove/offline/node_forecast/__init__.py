"""What draining or losing nodes would do, found by running the operator's reconciles in memory.

The other modules stand in for the rest of a cluster, or watch what happens.
"""
