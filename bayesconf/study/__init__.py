"""Coverage studies."""
