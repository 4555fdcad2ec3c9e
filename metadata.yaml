# The entry for the MDAKit registry. Registering needs the repository's public address in the two
# homes, and the maintainers' GitHub names.
project_name: eigenfold-plugin
authors:
  - The eigenfold-plugin contributors
maintainers: []
description:
  All-atom protein ensembles and normal modes from a structure or a sequence, as Universes, with
  their comparison to a trajectory and seeds for simulation.
keywords:
  - ensemble
  - normal modes
  - elastic network
  - structure prediction
license: MIT
project_home:
documentation_home:
documentation_type: UserGuide + API
src_install:
  - pip install .
import_name: eigenfold_plugin
python_requires: ">=3.13"
mdanalysis_requires: ">=2.11"
test_dependencies:
  - pip install ".[test]"
run_tests:
  - pytest
development_status: Beta
