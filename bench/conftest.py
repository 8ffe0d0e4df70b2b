"""Write the CSV, the Markdown pages and the chart at the end of a benchmark session."""

import compileall
from pathlib import Path

import simsimd  # noqa: F401 (must load before USearch, whose symbols of the same names would shadow it)

import results
import simcut
import simcut_kernels

ROOT = Path(__file__).parents[1]
CSV_PATH = ROOT / "results/benchmarks.csv"
PAGE_PATH, GPU_PAGE_PATH = ROOT / "docs/benchmarks.md", ROOT / "docs/gpu-benchmarks.md"


def pytest_addoption(parser):
    parser.addoption(
        "--update",
        action="store_true",
        help="Keep the rows of results/benchmarks.csv for the jobs that this run does not select.",
    )


def pytest_sessionstart():
    for package in simcut, simcut_kernels:  # an installed wheel has bytecode too
        compileall.compile_dir(Path(package.__file__).parent, quiet=1)


def _collect_job_results(benchmarks):
    # `extra_info` is empty if a runner was interrupted or its result differed. Omit that whole job.
    failed_titles = {benchmark.group for benchmark in benchmarks if not benchmark.extra_info}
    jobs = {}
    for benchmark in benchmarks:
        if (title := benchmark.group) not in failed_titles:
            suite = Path(benchmark.fullname.partition("::")[0]).stem.removeprefix("test_")
            job = jobs.setdefault(title, results.JobResult(suite, title))
            job.measurements.append(results.Measurement(**benchmark.extra_info))
    return [job for job in jobs.values() if job.simcut]


def pytest_terminal_summary(terminalreporter, config):
    if not (jobs := _collect_job_results(config._benchmarksession.benchmarks)):
        return
    worst_first = sorted(jobs, key=lambda job: -(job.target_ratio or 0))
    terminalreporter.write_line(results.format_table(worst_first, show_targets=True))
    if gpu_jobs := [job for job in jobs if job.suite == "gpu"]:
        results.write_gpu_page(gpu_jobs, GPU_PAGE_PATH)
        terminalreporter.write_line(f"\nWrote {GPU_PAGE_PATH}.")
    if not (jobs := [job for job in jobs if job.suite != "gpu"]):
        return
    if config.getoption("--update") and CSV_PATH.exists():
        jobs = list({job.title: job for job in results.read_csv(CSV_PATH) + jobs}.values())
    results.write_csv(jobs, CSV_PATH)
    results.write_page(jobs, PAGE_PATH, results.describe_environment())
    terminalreporter.write_line(f"\nWrote {CSV_PATH}, {PAGE_PATH} and its chart.")
