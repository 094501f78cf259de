import re
import subprocess
import sys
from pathlib import Path

STUDY = Path(__file__).parents[2] / "benchmarks/crossover"


def test_the_crossover_page_is_written_from_the_stored_trials(tmp_path):
    subprocess.run([sys.executable, STUDY / "report.py", "--doc", tmp_path / "page.md"], check=True)
    page = (tmp_path / "page.md").read_text("utf-8")
    stated = sum(map(int, re.findall(r"\| \d+ of \d+ \| \d+ \| (\d+) \|", page)))
    stored = sum(path.read_text("utf-8").count('"t":"trial"') for path in (STUDY / "results").iterdir())
    assert 0 < stated <= stored  # a case that some build has not finished is left out
    plots = re.findall(r"!\[.*?\]\((.*?)\)", page)
    assert plots and all((tmp_path / plot).is_file() for plot in plots)
