"""Which clusters are in the fleet, what they hold, and whether they are alive."""
