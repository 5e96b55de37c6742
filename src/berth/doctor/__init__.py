"""The usual mistakes in setting up a fleet, each with its fix."""
