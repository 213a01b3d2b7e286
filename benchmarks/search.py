"""Times `broadsheet search` on a workspace, from the start of the process to its exit."""

import argparse
import json
import statistics

from benchmarks.command import get_child_cpu_seconds, time_command

QUERIES = ("darwin", '"natural selection"', "gold wool", "the")
RUN_COUNT = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace")
    parser.add_argument("model", help="a model that has scored the workspace, or delivery")
    options = parser.parse_args()
    for query in QUERIES:
        start_cpu_seconds = get_child_cpu_seconds()
        arguments = "search", options.model, query, "--keep", "editorial", "-w", options.workspace
        summaries, durations = zip(*(time_command(*arguments) for _ in range(RUN_COUNT)), strict=True)
        result = {
            "query": query,
            "matches": summaries[0]["match_count"],
            "seconds": round(statistics.median(durations), 2),
            "cpu_seconds": round((get_child_cpu_seconds() - start_cpu_seconds) / RUN_COUNT, 2),
        }
        print(json.dumps(result))


if __name__ == "__main__":
    main()
