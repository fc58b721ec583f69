"""What each kind reports. Pods roll up into cliques, cliques into groups, and both into the set."""
