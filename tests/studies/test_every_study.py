import ast
from unittest import mock

import pytest

from studies._kit.study import discover

each_study = pytest.mark.parametrize("study", discover().values(), ids=lambda study: study.name)


@each_study
def test_claims_come_out_as_expected_and_again_from_the_files_alone(study, run_study):
    folder, status, claims = run_study(study.name)
    assert [claim for claim in claims if claim["holds"] != claim["expected"]] == []
    assert status == 0 and claims != []
    with mock.patch.object(study.load(), "compute", side_effect=AssertionError("computed offline")):
        assert run_study(study.name, "--offline") == (folder, 0, claims)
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
