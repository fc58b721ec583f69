"""The data that decisions read: what a set asks for, what exists of it, and the cluster's state."""
