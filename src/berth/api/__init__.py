"""Every kind that berth reads or writes, with quantities, selectors and the codec."""
