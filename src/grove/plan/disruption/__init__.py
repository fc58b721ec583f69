"""Keeps whole units serving through evictions and node maintenance.

1. `admission` grants an eviction within the component's budget, or refuses it, and records which.
2. `requests` finds the units that must move: for a refused eviction, a node's signal or a user.
3. `moves` gives each a substitute, which is an extra unit as in an update, and promotes that once
   it serves. It also recreates an instance that has lost a rank to an eviction.
4. `report` says what the moves wait for."""
