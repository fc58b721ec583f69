"""The objects that features give to pods: where each belongs, and when it comes and goes."""
