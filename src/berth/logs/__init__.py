"""The logs of a hub's job, from whichever cluster has it."""
