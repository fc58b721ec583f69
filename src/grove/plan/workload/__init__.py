"""Decides which Services, autoscalers, groups, cliques and pods a set should have."""
