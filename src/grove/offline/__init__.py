"""What Grove works out without a cluster."""
