"""A controller runtime on plain asyncio. It knows nothing of Grove.

Each part builds on the one before and can be used alone: `credentials`, `client`, `api`, then
`store` and `informer` for reading, `workqueue` and `controller` for acting, `election` to
choose who acts, and `manager` to run them all.
"""
