"""Works out what the commands say about running sets, with the operator's own decision code."""
