"""Finding the studies. A study is a file with a docstring, a `compute` and an `analyse`."""

from __future__ import annotations

import ast
import importlib.util
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

BUILT_IN = Path(__file__).resolve().parent.parent
HEADLINE = "escape"


@dataclass(frozen=True)
class Study:
    """A study's file, with the title, the question and the method, which are its docstring's paragraphs."""

    path: Path
    title: str
    question: str
    method: tuple[str, ...]

    @classmethod
    def read(cls, path: Path) -> Study:
        """Describe a study without running it, so that a broken one cannot stop the others."""
        try:
            docstring = ast.get_docstring(ast.parse(path.read_bytes()))
        except SyntaxError:
            docstring = None  # reported, with its line, when the study is loaded
        title, *rest = (" ".join(text.split()) for text in (docstring or path.stem).split("\n\n"))
        return cls(path, title.removesuffix("."), rest[0] if rest else "", tuple(rest[1:]))

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def command(self) -> list[str]:
        if self.path.parent == BUILT_IN:
            return ["python", "-m", "studies", self.name]
        return ["python", str(self.path)]

    def load(self) -> ModuleType:
        if self.path.parent == BUILT_IN:
            return importlib.import_module(f"studies.{self.name}")
        spec = importlib.util.spec_from_file_location(f"_study_{self.name}", self.path)
        assert spec is not None and spec.loader is not None
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module


def discover(folder: Path = BUILT_IN) -> dict[str, Study]:
    """The studies in the files whose names start with a letter: `HEADLINE` first, then alphabetically."""
    paths = sorted(folder.glob("[a-zA-Z]*.py"), key=lambda path: (path.stem != HEADLINE, path.stem))
    return {path.stem: Study.read(path) for path in paths}
