"""What every decision is made of: keys, writes, conditions, field errors, limits and defaults."""
