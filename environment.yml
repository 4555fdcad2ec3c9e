# What seeds need to parameterise ligands. The OpenFF toolkit is on conda-forge only.
#   micromamba create -n eigenfold -f environment.yml && micromamba activate eigenfold && pip install .
name: eigenfold
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13  # The latest that OpenFF and AmberTools are built for.
  - pip
  - ambertools=*=*nompi*  # antechamber and parmchk2 type atoms for GAFF.
  - openff-nagl>=0.5.5
  - openff-nagl-models>=2025.9
  - openff-toolkit>=0.18
  - openmm>=8.6,<8.7
  - openmmforcefields>=0.16
  - pytorch-cpu>=2.8
  - rdkit>=2025.9
