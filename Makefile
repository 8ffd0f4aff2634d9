# Every target builds .venv first if it has to. PYTHON names the interpreter to build it with.
PYTHON ?= python3
COURSE ?= classroom
LAB ?= lab
BIN := $(CURDIR)/.venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
export PATH := $(BIN):$(PATH)

.PHONY: install demo test lint gpu-check lab student notebooks

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[course,test]"
	$(BIN)/python -m pip install --quiet --no-deps "insightface>=2"
	touch $@

demo: install
	mkdir -p out
	$(BIN)/papermill --cwd out notebooks/00_tour.ipynb out/tour.ipynb
	$(BIN)/python course/tour_page.py out/tour.ipynb out/tour.html
	@echo "Open out/tour.html"

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal --durations 15

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

gpu-check: install
	$(BIN)/python benchmarks/gpu_check.py

# Your own copy of the lessons, with blanks to fill. Nothing that is in $(LAB) is ever replaced.
# Its settings wrap long lines of code, which a laptop's screen would cut off.
lab: install
	@$(BIN)/python course/working_copy.py "$(LAB)"
	$(BIN)/jupyter lab --LabApp.app_settings_dir="$(CURDIR)/course/lab-settings" "$(LAB)"

# An nbgrader course, with the student edition in $(COURSE)/release. SEED is yours to choose: see docs/teaching.md.
student: install
	@$(BIN)/python course/student_edition.py --seed "$(SEED)" --out "$(COURSE)"

# Store the lessons again with fresh outputs, from the laptop preset.
notebooks: install
	$(BIN)/python course/stamp.py
	$(BIN)/python data_scripts/store_notebooks.py
