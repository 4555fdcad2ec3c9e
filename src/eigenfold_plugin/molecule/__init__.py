"""Residue chemistry, the typed input, geometry and the all-atom builder."""
