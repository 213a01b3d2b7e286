"""The entry point for `python -m jobs`, and the application file for spark-submit."""

from jobs.cli import app

if __name__ == "__main__":
    app(prog_name="broadsheet")
