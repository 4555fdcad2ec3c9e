"""Normal modes, and the comparison of ensembles."""
