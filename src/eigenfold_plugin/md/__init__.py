"""Seeds for molecular dynamics."""
