"""The hub's side of scoring: checking scorers, sending them to the clusters, and reading what comes back."""
