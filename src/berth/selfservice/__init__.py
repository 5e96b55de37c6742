"""What researchers may do with rights in one namespace, and how the hub answers them."""
