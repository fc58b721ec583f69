"""The Services, autoscalers, groups, cliques and pods that a set should have."""
