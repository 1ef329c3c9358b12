import ast
import json

import pytest

from studies._kit import Stored
from studies._kit.cli import claims_as_json
from studies._kit.study import discover

each_study = pytest.mark.parametrize("study", discover().values(), ids=lambda study: study.name)


@each_study
def test_claims_come_out_as_expected_and_again_from_the_files_alone(study, quick):
    folder, result = quick.folder(study.name), quick.result(study.name)
    assert result.surprises == [] and result.claims != []
    assert len(json.loads(claims_as_json([result]))) == len(result.claims)
    assert study.load().analyse(Stored(folder)).claims == result.claims
    assert list(folder.glob("*.pdf"))


@each_study
def test_states_its_question_and_runs_as_a_script(study):
    assert study.question
    assert "run_script(__file__)" in study.path.read_text(encoding="utf-8")


@each_study
def test_does_not_reach_behind_flowlab(study):
    imported = set()
    for node in ast.walk(ast.parse(study.path.read_bytes())):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported |= {f"{node.module}.{alias.name}" for alias in node.names}
    assert [name for name in imported if name.split(".")[0] == "charts"] == []
    assert [name for name in imported if name.startswith("flowlab") and "._" in name] == []
