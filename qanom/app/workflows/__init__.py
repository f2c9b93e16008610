"""What the commands do: from a spec to a detector, and from its scores to files."""
