"""The building blocks of every decision: keys, writes, conditions, errors, limits and defaults."""
