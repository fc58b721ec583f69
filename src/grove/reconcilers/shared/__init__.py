"""The asynchronous driver, and the informers and writes that all kinds share."""
