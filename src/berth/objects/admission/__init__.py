"""What an API server does to a new object: it fills in defaults, and refuses what is wrong."""
