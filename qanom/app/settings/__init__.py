"""From settings by name to the objects that take them."""
