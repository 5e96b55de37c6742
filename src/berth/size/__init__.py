"""How much capacity to provide, and what that would have cost."""
