import importlib.util
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import tomli

ROOT = Path(__file__).parents[2]


class Operator:
    """An operator called as a worker calls it, with its manifest's defaults."""

    def __init__(self, folder):
        self.folder = ROOT / folder
        manifest = tomli.loads((self.folder / "operator.toml").read_text())
        self.defaults = {name: param["default"] for name, param in manifest["params"].items()}
        self.module = self.load("run")

    def load(self, name):
        spec = importlib.util.spec_from_file_location(
            f"{self.folder.name}_{name}", self.folder / f"{name}.py"
        )
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        sys.path.insert(0, str(self.folder))
        try:
            spec.loader.exec_module(module)
        finally:
            sys.path.remove(str(self.folder))
        return module

    def setup(self, **params):
        context = SimpleNamespace(params=self.defaults | params, device="cpu", threads=1)
        context.versions = {}
        return self.module.setup(context)

    def run(self, state, records, **params):
        return self.call(state=state, records=records, labels=["in.csv"], params=params)

    def call(self, params=None, line=1, **fields):
        params = self.defaults | (params or {})
        return self.module.run(SimpleNamespace(params=params, line=line, device="cpu", **fields))


@pytest.fixture(scope="session")
def operator():
    return Operator
