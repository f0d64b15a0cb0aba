"""Time opening a large worklist in Chromium, and saving a grade in it.

The results are constructed, with 12 slides to a case, and all but `--saves` of them already read.
Targets: 3,000 slides open in 2 s, and a save takes under 200 ms.
"""

import argparse
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.timing import GLEASON, print_header, print_row
from gleason.cohort.labels import SlideMetadata
from tests.helpers.cohorts import write_rows
from tests.helpers.graded import make_grade
from tests.helpers.results import commit_results

SLIDES_PER_CASE = 12
OPEN_COUNT = 5
# Returns the seconds from Enter until the page says that the grade is saved.
TIME_SAVE = """async (grade) => {
  const pressKey = (key) =>
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  pressKey(grade);
  const start = performance.now();
  pressKey("Enter");
  while (!document.getElementById("saved").textContent.startsWith("Saved")) {
    await new Promise((resolve) => setTimeout(resolve, 2));
  }
  return (performance.now() - start) / 1000;
}"""


def write_results(directory, slide_count, unread_count):
    slide_ids = [f"slide-{index}" for index in range(slide_count)]
    slides = [(make_grade(key, index % 6), None, None) for index, key in enumerate(slide_ids)]
    cases = {
        slide_id: SlideMetadata(case=f"case-{index // SLIDES_PER_CASE}")
        for index, slide_id in enumerate(slide_ids)
    }
    directory.mkdir()
    rows = [{"slide_id": slide_id, "isup_grade": 1} for slide_id in slide_ids[unread_count:]]
    write_rows(directory / "corrections.csv", rows)
    commit_results(directory, slides, cases)


def time_viewer(url, save_count):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        open_seconds, save_seconds = [], []
        for _ in range(OPEN_COUNT):
            page.goto("about:blank")
            start = time.perf_counter()
            page.goto(url)
            page.wait_for_function("() => !document.getElementById('reading').hidden")
            open_seconds.append(time.perf_counter() - start)
        for index in range(save_count):
            save_seconds.append(page.evaluate(TIME_SAVE, str(index % 6)))
            page.keyboard.press("j")
            page.wait_for_function("() => !document.getElementById('reading').hidden")
            time.sleep(index % 5)  # Some saves coincide with the update of the reports.
    return open_seconds, save_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slides", type=int, default=3000)
    parser.add_argument("--saves", type=int, default=15)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        results = Path(scratch, "results")
        write_results(results, arguments.slides, arguments.saves)
        command = [*GLEASON, "view", results, "--no-browser"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = server.stdout.readline().split()[2]
                open_seconds, save_seconds = time_viewer(url, arguments.saves)
            finally:
                server.terminate()

    print_header("Action", "Median (ms)", "Maximum (ms)")
    actions = {f"Open {arguments.slides:,} slides": open_seconds, "Save a grade": save_seconds}
    for name, seconds in actions.items():
        print_row(name, 1000 * statistics.median(seconds), 1000 * max(seconds))


if __name__ == "__main__":
    main()
