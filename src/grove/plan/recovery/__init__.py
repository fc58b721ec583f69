"""Recovers from failures: recreates broken replicas, and resumes sets restored from a backup."""
