import io
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from studies._kit import Output
from studies._kit.cli import main
from studies._kit.study import discover

STUDY = '''"""Title of {name}.

Is 1 < 2 & is <b> escaped?
"""
import os
from studies import _kit as kit

def compute(out):
    out.save("result", value=2.0, size=out.choose(quick=1, full=10))
    {then}

def analyse(stored):
    data = stored.load("result")
    right = kit.close("corrected", 2, data["value"], rtol=1e-9)
    wrong = kit.close("printed", 3, data["value"], rtol=1e-9, expected=False)
    figure, _ = kit.panels()
    return kit.Findings(
        f"Answer of {name} at size {{data['size']}}.",
        [right],
        [kit.Plate("picture", figure, "A caption.")],
        [kit.Misprint("(1.1)", "1 + 2", "1 + 1", wrong, right)],
        [kit.OpenQuestion("Why two?", "By counting.")],
    )
'''


class Laboratory:
    def __init__(self, folder, capfd):
        self.folder, self.out, self.capfd = folder, folder / "out", capfd

    def add(self, name, then="pass"):
        (self.folder / f"{name}.py").write_text(STUDY.format(name=name, then=then))

    def run(self, *words):
        status = main(["--out", str(self.out), *words], discover(self.folder))
        return status, *self.capfd.readouterr()

    @property
    def page(self):
        return (self.out / "report.html").read_text(encoding="utf-8")


@pytest.fixture
def lab(tmp_path, capfd):
    laboratory = Laboratory(tmp_path, capfd)
    laboratory.add("alpha")
    return laboratory


def test_json_is_alone_on_standard_output(lab):
    lab.add("alpha", then="print('chatter')")
    status, out, _ = lab.run("--json")
    keys = ("study", "name", "predicted", "measured", "holds", "expected")
    assert [tuple(row[key] for key in keys) for row in json.loads(out)] == [
        ("alpha", "corrected", 2, 2.0, True, True),
        ("alpha", "printed", 3, 2.0, False, False),
    ]
    assert status == 0


def test_ends_by_saying_where_things_are(lab):
    _, out, err = lab.run()
    picture = lab.out / "alpha" / "picture.png"
    assert out.splitlines()[-2:] == [f"Figure: {picture} (and .pdf)", f"Report: {lab.out / 'report.html'}"]
    assert picture.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
    assert err.splitlines() == [
        "alpha: computing ...",
        "alpha: checking the claims and drawing the figures ...",
    ]


def test_a_result_is_printed_before_a_slower_study_ends(lab, monkeypatch):
    seen = lab.folder / "seen"

    class Terminal(io.StringIO):
        def flush(self):
            if "Answer of alpha" in self.getvalue():
                seen.touch()

    wait = f"import time; assert any(os.path.exists({str(seen)!r}) or time.sleep(0.1) for _ in range(600))"
    lab.add("beta", then=f"out.progress('waiting'); {wait}")
    monkeypatch.setattr(sys, "stdout", terminal := Terminal())
    status, _, err = lab.run()
    assert status == 0 and "Answer of beta" in terminal.getvalue()
    assert "beta: waiting ..." in err


def test_page_is_escaped_and_self_contained(lab):
    lab.run()
    assert "Is 1 &lt; 2 &amp; is &lt;b&gt; escaped?" in lab.page
    assert re.findall(r'src="([^,]*),', lab.page) == ["data:image/png;base64"]
    assert "://" not in lab.page
    assert "1 + 2" in lab.page and "Why two?" in lab.page
    assert lab.page.index("Figure 1.") < lab.page.index("<td>corrected")
    links = re.findall(r'<a href="([^#"][^"]*)"', lab.page)
    assert len(links) == 3 and all((lab.out / link).is_file() for link in links)


def test_a_wrong_file_flips_the_verdicts(lab):
    lab.run()
    Output(lab.out / "alpha").save("result", value=3.0, size=1)
    status, out, _ = lab.run("--offline", "--json")
    assert (status, [row["holds"] for row in json.loads(out)]) == (1, [False, True])
    assert "Do not rely on this answer" in lab.page


def test_offline_follows_the_files_and_not_the_options(lab):
    lab.run("--quick", "--seed", "7")
    page = lab.page
    assert lab.run("--offline")[0] == 0
    assert lab.page == page
    assert "at size 1." in page and "--quick --seed 7" in page


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:900])])
def test_an_unusable_file_names_the_command_that_makes_it(lab, spoil):
    lab.run()
    page = lab.page
    spoil(lab.out / "alpha" / "result.h5")
    status, _, err = lab.run("--offline")
    assert status == 2 and err.count("\n") == 1 and "result.h5" in err
    assert shlex.split(err.split("make it with:")[1])[1:] == [
        str(lab.folder / "alpha.py"),
        "--out",
        str(lab.out),
    ]
    assert lab.page == page


def test_failures_of_any_kind_cost_the_others_nothing(lab):
    lab.add("escape")
    lab.add("raises", then="1 / 0")
    lab.add("dies", then="os._exit(3)")
    lab.add("garbled", then="((")
    status, out, err = lab.run("--json")
    failed = {row["study"] for row in json.loads(out) if row["holds"] != row["expected"]}
    assert (status, failed) == (1, {"raises", "dies", "garbled"})
    assert "ZeroDivisionError" in err and "SyntaxError" in err and "process died" in err
    assert lab.page.index("Answer of escape") < lab.page.index("Answer of alpha")


def test_a_failed_computation_keeps_the_earlier_files(lab):
    lab.run("--quick")
    before = {path: path.read_bytes() for path in (lab.out / "alpha").iterdir()}
    lab.add("alpha", then="raise RuntimeError")
    assert lab.run()[0] == 1
    assert {path: path.read_bytes() for path in (lab.out / "alpha").iterdir()} == before


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["beta"], "'beta'; expected one of alpha"),
        (["--seed", "-1"], "-1"),
        (["--fast"], "--fast"),
        (["--out", f"{__file__}/below"], "writable folder"),
    ],
)
def test_bad_input_gets_one_line(lab, words, named):
    status, out, err = lab.run(*words)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert named in err


def test_list_skips_private_files_and_runs_nothing(lab):
    lab.add("_shared")
    assert lab.run("--list")[1].split() == ["alpha", "Title", "of", "alpha"]
    assert json.loads(lab.run("--list", "--json")[1])[0]["question"].startswith("Is 1 < 2")
    assert not lab.out.exists()


def test_the_manuals_example_runs_as_a_script(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "studies.md").read_text(encoding="utf-8")
    (tmp_path / "walk.py").write_text(manual.split("```python\n")[1].split("```")[0])
    done = subprocess.run(
        [sys.executable, "walk.py", "--json"], cwd=tmp_path, capture_output=True, check=True
    )
    assert [row["holds"] for row in json.loads(done.stdout)] == [True]
    assert (tmp_path / "data" / "runs" / "walk" / "spread.png").is_file()
    page = (tmp_path / "data" / "runs" / "report.html").read_text(encoding="utf-8")
    assert "Claims on Figure 1" in page and "<dt>Random walk</dt>" in page


def test_output_in_a_narrow_encoding_is_escaped(lab, monkeypatch):
    study = lab.folder / "alpha.py"
    study.write_text(study.read_text().replace("Answer of", "δ ≥ 0 in"), encoding="utf-8")
    monkeypatch.setattr(
        sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252", write_through=True)
    )
    assert lab.run()[0] == 0
    assert rb"\u03b4 \u2265 0 in alpha" in written.getvalue() and "δ ≥ 0 in alpha" in lab.page
