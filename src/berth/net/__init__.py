"""What all of berth's network clients share."""
