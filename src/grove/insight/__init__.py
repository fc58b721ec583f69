"""What the commands say about running sets, worked out with the operator's own decisions."""
