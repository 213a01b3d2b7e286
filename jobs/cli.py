"""The `broadsheet` command. Each job imports its engine only when it runs, so that `--help` is fast."""

from typing import override

import typer

from jobs import compare, demo, evaluate, export, review, score, status, threshold, train
from jobs.ads import ablate, ingest_pages, label, search
from jobs.cluster import node, submit
from jobs.common.help import Command, CommandGroup
from jobs.local_news import abtest, ingest_articles, ingest_clicks, serve
from jobs.local_news import label as local_news_label

COMMAND_SECTIONS: dict[str, tuple[str, ...]] = {
    "Get started": ("demo", "status"),
    "Prepare data": ("ingest", "review", "label"),
    "Train and evaluate models": ("train", "evaluate", "compare", "threshold"),
    "Apply models": ("score", "search", "export", "serve"),
    "Run experiments": ("ablate", "abtest"),
    "Use a cluster": ("submit", "node"),
}


class WorkflowCommandGroup(CommandGroup):
    """Lists the top-level commands in workflow order. A command that is in no section is listed last."""

    @override
    def get_sections(self) -> dict[str, tuple[str, ...]]:
        listed_names = {name for names in COMMAND_SECTIONS.values() for name in names}
        other_names = tuple(name for name in self.commands if name not in listed_names)
        if other_names:
            return {**COMMAND_SECTIONS, "Other commands": other_names}
        return COMMAND_SECTIONS


app = typer.Typer(
    cls=WorkflowCommandGroup,
    help="Classify advertisements in scanned newspapers and local news in articles, at archive scale.",
    no_args_is_help=True,
    rich_markup_mode=None,
    add_completion=False,
)
app.command("demo", cls=Command)(demo.run_command)
app.command("status", cls=Command)(status.run_command)
app.command("review", cls=Command)(review.run_command)
app.command("train", cls=Command)(train.run_command)
app.command("evaluate", cls=Command)(evaluate.run_command)
app.command("compare", cls=Command)(compare.run_command)
app.command("threshold", cls=Command)(threshold.run_command)
app.command("score", cls=Command)(score.run_command)
app.command("search", cls=Command)(search.run_command)
app.command("export", cls=Command)(export.run_command)
app.command("serve", cls=Command)(serve.run_command)
app.command("ablate", cls=Command)(ablate.run_command)
app.command("abtest", cls=Command)(abtest.run_command)
app.command("submit", cls=Command)(submit.submit_job)

ingest_app = typer.Typer(
    cls=CommandGroup, help="Read pages, articles or click logs into a workspace's tables.", no_args_is_help=True
)
ingest_app.command("pages", cls=Command)(ingest_pages.run_command)
ingest_app.command("articles", cls=Command)(ingest_articles.run_command)
ingest_app.command("clicks", cls=Command)(ingest_clicks.run_command)
app.add_typer(ingest_app, name="ingest")

label_app = typer.Typer(cls=CommandGroup, help="Build the training labels of a task.", no_args_is_help=True)
label_app.command("ads", cls=Command)(label.run_command)
label_app.command("local", cls=Command)(local_news_label.run_command)
app.add_typer(label_app, name="label")

node_app = typer.Typer(cls=CommandGroup, help="Set up the nodes of a cluster.", no_args_is_help=True)
node_app.command("spark", cls=Command)(node.start_spark_node)
node_app.command("fetch", cls=Command)(node.fetch_backbones)
app.add_typer(node_app, name="node")
