"""Writes a gang's PodGangs and scheduler objects, and decides when its pods are released."""
