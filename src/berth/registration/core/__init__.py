"""Whether a cluster is alive, what it holds, and whether it complies with its policies."""
