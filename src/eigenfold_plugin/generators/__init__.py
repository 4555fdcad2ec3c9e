"""The built-in generators, and what any generator is given."""
