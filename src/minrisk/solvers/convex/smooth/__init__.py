"""Newton's method for smooth losses: one loop, and three ways to find its step."""
