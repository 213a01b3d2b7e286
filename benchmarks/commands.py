"""Times every command and the Python API on small and large inputs, and a minimal job of each engine as a baseline."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

from benchmarks import inputs
from benchmarks.command import PROGRAM, track_peak_memory
from broadsheet import storage
from tests import s3_server, servers
from tests.browsers import start_review_server

BASELINE_PROGRAMS = {
    "Python": "import pyarrow.parquet",
    "Spark": """from spark_etl.session import open_spark_session
with open_spark_session() as spark:
    spark.range(2).mapInArrow(lambda rows: rows, "id long").groupBy("id").count().collect()""",
    "Ray": """from ray_app.cluster.connection import open_ray_cluster, ray
with open_ray_cluster(): ray.get(ray.remote(lambda: __import__("timm").__name__).remote())""",
}
COMMANDS = (
    "--help",
    "ingest pages {source}/pages --dry-run",
    "ingest pages {source}/pages",
    "label ads --areas {source}/pages/areas.json",
    "train ads --max-steps 20",
    "score ads --dry-run",
    "score ads",
    "evaluate ads",
    "threshold ads --keep-editorial 0.99",
    "train ads --max-steps 2 --name other training.holdout=0",
    "compare ads other",
    "export ads editorial.csv",
    "export ads shares.html",
    "export ads alto --format alto",
    "status",
    "ingest articles {source}/articles.parquet",
    "ingest clicks {source}/clicks.parquet",
    "label local",
    "train local --max-steps 20",
    "score local",
    "evaluate local",
    "abtest {source}/events.parquet",
)
API_PROGRAM_PREFIX = "import broadsheet, sys; archive = broadsheet.Archive(sys.argv[1])"
API_PROGRAMS = {
    "Archive.boxes": "archive.boxes('ads').to_pandas()",
    "Archive.show": "archive.show(archive.pages()['page_id'][0].as_py(), 'ads')",
    "Model.score_page": """model = broadsheet.Model(sys.argv[1] + '/models/ads')
for page in archive.pages().to_pylist()[:24]: model.score_page(page['ocr_uri'], page['image_uri'])""",
    "Model.score_articles": """model = broadsheet.Model(sys.argv[1] + '/models/local')
model.score_articles(archive.articles().to_pylist()[:1200])""",
}


@contextmanager
def report_measurement(name: str, input_name: str) -> Iterator[dict[str, float]]:
    """Print one JSON line with the body's time, and the peak memory of the processes that it starts.

    The body may add results to the dictionary that is yielded, and may override `seconds` there.
    """
    extra_results: dict[str, float] = {}
    with track_peak_memory(only_new_processes=True) as memory:
        start_time = time.perf_counter()
        yield extra_results
        seconds = time.perf_counter() - start_time
    results = {"seconds": round(seconds, 2), **extra_results, "peak_gb": round(memory.peak_gigabytes, 1)}
    print(json.dumps({"what": name, "input": input_name, **results}), flush=True)


def measure_commands(source: str, workspace: str, input_name: str) -> None:
    """Run `COMMANDS` in order, in a temporary working directory."""
    executable = Path(sys.executable).with_name("broadsheet")
    with tempfile.TemporaryDirectory() as working_directory:
        for command in COMMANDS:
            arguments = command.format(source=source).split()
            if arguments[0] not in ("--help", "abtest"):
                arguments += ["-w", workspace]
            has_summary = arguments[0] != "--help"
            if has_summary:
                arguments.append("--json")
            with report_measurement(command, input_name) as results:
                output = subprocess.check_output([executable, *arguments], cwd=working_directory)
                summary = json.loads(output) if has_summary else {}
                if "startup_seconds" in summary:
                    results["startup_seconds"] = round(summary["startup_seconds"], 1)


def measure_servers(workspace: str, input_name: str) -> None:
    """Start `review` and `serve`, and stop each as soon as it responds."""
    with report_measurement("review", input_name), start_review_server(workspace) as url:
        urlopen(url).close()
    with report_measurement("serve local", input_name) as results:
        start_time = time.perf_counter()
        with servers.run_server_process(*PROGRAM, "serve", "local", "-w", workspace, stderr=subprocess.DEVNULL):
            results["seconds"] = round(time.perf_counter() - start_time, 2)  # Excludes the shutdown.


def measure_input(source: str, workspace: str, input_name: str) -> None:
    """Measure the commands, the servers and the Python API on the input directory `source`."""
    measure_commands(source, workspace, input_name)
    measure_servers(workspace, input_name)
    for name, program in API_PROGRAMS.items():
        with report_measurement(name, input_name):
            subprocess.run([sys.executable, "-c", f"{API_PROGRAM_PREFIX}\n{program}", workspace], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["small", "large", "large-s3"], help="the only input to measure")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        small_directory = Path(temporary_directory, "small")
        large_directory = Path(temporary_directory, "large")
        inputs.write_small_inputs(small_directory)
        for name, program in BASELINE_PROGRAMS.items():
            with report_measurement(name, "baseline"):
                subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
        if options.only != "small":
            inputs.write_large_inputs(large_directory, small_directory)
        for source in (small_directory, large_directory):
            if options.only in (None, source.name):
                measure_input(str(source), f"{source}-workspace", source.name)
        if options.only in (None, "large-s3"):
            server_directory = Path(temporary_directory, "server")
            server_directory.mkdir()
            with s3_server.run_s3_server(server_directory) as server:
                server.client.create_bucket(Bucket="bench")
                storage.upload_directory(large_directory, "s3://bench/large")
                measure_input("s3://bench/large", "s3://bench/workspace", "large-s3")


if __name__ == "__main__":
    main()
