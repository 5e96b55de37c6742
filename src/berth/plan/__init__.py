"""`berth plan`: objects as people write them, brought to where the cores would find them, and decided."""
