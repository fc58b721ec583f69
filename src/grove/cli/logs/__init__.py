"""`grove logs`: the logs of many pods as one, each line marked with its rank."""
