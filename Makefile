VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
PORT ?= 8000

# The demo keeps to its own folder and has no keys, whatever the environment sets.
DEMO = HYPERSET_HOME=.demo HYPERSET_DATABASE_URL= HYPERSET_API_KEY= HYPERSET_ADMIN_KEY= HYPERSET_SECRETS= .venv-demo/bin/hyperset

.PHONY: demo test

demo: .venv-demo/installed
	$(DEMO) samples .demo
	$(DEMO) import dishes --pairs .demo/dishes.jsonl --replace
	$(DEMO) train catsetmat dishes
	$(DEMO) import digits --nodes .demo/digits.jsonl --replace
	$(DEMO) train dhgnn digits
	@echo
	@echo "Open the console with the link that the server prints below, or in another terminal run:"
	@echo
	@echo "curl 127.0.0.1:$(PORT)/predict/bipartite -H 'Content-Type: application/json' -d '{\"model\": \"dishes\", \"pairs\": [{\"left\": [\"tomato\", \"pasta\"], \"right\": [\"basil\", \"oregano\"]}, {\"left\": [\"tomato\", \"pasta\"], \"right\": [\"miso\", \"wasabi\"]}]}'"
	@echo
	@echo "curl 127.0.0.1:$(PORT)/classify/nodes -H 'Content-Type: application/json' -d '{\"model\": \"digits\", \"nodes\": [{\"id\": \"digit-7\"}]}'"
	@echo
	$(DEMO) serve --port $(PORT)

test: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports
	OMP_NUM_THREADS=1 .venv-test/bin/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.venv-demo/installed: EXTRAS = train
.venv-test/installed: EXTRAS = train,dev
.venv-%/installed: pyproject.toml constraints.txt .python-version
	@$(PYTHON) -V 2>/dev/null | grep -q '^Python $(VERSION)\.' || { \
	  echo "Hyperset needs Python $(VERSION), and $(PYTHON) is missing or is another version." >&2; \
	  echo "Get it from python.org, or by 'uv python install $(VERSION)' or 'pyenv install $(VERSION)'." >&2; \
	  echo "If it has another name here, add PYTHON=/path/to/python." >&2; exit 1; }
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --constraint constraints.txt --editable '.[$(EXTRAS)]'
	touch $@
