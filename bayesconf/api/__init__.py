"""The calls that take a model. They check their arguments, resolve names and call below."""
