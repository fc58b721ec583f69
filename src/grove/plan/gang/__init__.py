"""A gang's PodGangs and scheduler objects, and the release of its pods."""
