"""`grove rollout`."""
