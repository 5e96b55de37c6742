"""The hub, the agent and `berth install`: each joins several capabilities."""
