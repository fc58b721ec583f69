"""A set as the decisions see it: what it asks for, what exists of it, and the cluster around it."""
