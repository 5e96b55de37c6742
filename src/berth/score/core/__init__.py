"""From definitions and replies to scores and conditions."""
