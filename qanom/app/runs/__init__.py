"""A run folder as users see it: opening it, what it holds, and shots from elsewhere."""
