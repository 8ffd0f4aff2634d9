# conda env create -f environment.yml && conda activate minifs
# pyproject.toml is the one list of dependencies; conda supplies Python and make.
name: minifs
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - make
  - pip
  - pip:
      - --editable .[course,test]
