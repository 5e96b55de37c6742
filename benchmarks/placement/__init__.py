"""Placement: the CPU that a decision takes, and how soon a new score is acted on."""
