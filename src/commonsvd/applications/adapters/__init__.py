"""One basis for each layer of many low-rank adapters of a network."""
