"""Measures the accuracy of publisher verdicts on simulated clicks, and of weak labels on articles with label noise."""

import argparse
import json
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.command import run_command
from broadsheet.local_news import synthetic
from broadsheet.local_news.synthetic import SyntheticPublisher
from broadsheet.local_news.text.gazetteer import City

MIN_PUBLISHER_CLICKS, MAX_PUBLISHER_CLICKS = 300, 3_000_000
CITY_COLUMNS = ["name", "countrycode", "admin1code", "population", "latitude", "longitude"]  # In the order of `City`.
DATA_DIRECTORY_HELP = "a directory with cities.parquet and outlet_locations.parquet"
NOISE_RATE = 0.3  # The fraction of simulated articles whose raw label is wrong.
TRUSTED_FRACTION = 0.1
VERDICT_COUNTS_QUERY = """
select split_part(publisher, '-', 1), {column}, count(*) from '{workspace}/publishers/*.parquet'
group by all order by all
"""


def read_cities(data_directory: Path, countries: list[str]) -> list[City]:
    """Return the cities of `countries` from `cities.parquet`."""
    rows = pq.read_table(data_directory / "cities.parquet", columns=CITY_COLUMNS).to_pylist()
    return [City(*row.values(), alternate_names=[]) for row in rows if row["countrycode"] in countries]


def simulate_publishers(
    data_directory: Path, countries: list[str], local_count: int, national_count: int, seed: int
) -> list[SyntheticPublisher]:
    """Return `local_count` local and `national_count` national publishers for each of `countries`.

    Local publishers in the United States get the coordinates of real ones, from `outlet_locations.parquet`.
    """
    cities = read_cities(data_directory, countries)
    rng = np.random.default_rng(seed)
    publishers = []
    for country in countries:
        publishers += synthetic.generate_publishers(cities, country, local_count, national_count, rng)
    location_table = pq.read_table(data_directory / "outlet_locations.parquet", columns=["lat", "lon"])
    locations = location_table.drop_null().to_pylist()
    for index, publisher in enumerate(publishers):
        if publisher.country == "US" and publisher.home_city:
            location = locations[rng.integers(len(locations))]
            home_city = publisher.home_city._replace(latitude=location["lat"], longitude=location["lon"])
            publishers[index] = SyntheticPublisher(publisher.name, "US", home_city)
    return publishers


def simulate_click_log(
    data_directory: Path,
    countries: list[str],
    local_count: int,
    national_count: int,
    seed: int,
    preference_spread: float = 0.3,
) -> pa.Table:
    """Return click counts by publisher and city, with log-uniform totals per publisher.

    Args:
        data_directory: The directory with `cities.parquet` and `outlet_locations.parquet`.
        countries: ISO country codes.
        local_count: The number of local publishers per country.
        national_count: The number of national publishers per country.
        seed: The seed of the publishers and the clicks.
        preference_spread: The standard deviation of the logarithm of a city's preference for a publisher.
    """
    publishers = simulate_publishers(data_directory, countries, local_count, national_count, seed)
    rng = np.random.default_rng(seed + 1)
    log_totals = rng.uniform(np.log(MIN_PUBLISHER_CLICKS), np.log(MAX_PUBLISHER_CLICKS), len(publishers))
    click_totals = dict(zip(publishers, np.exp(log_totals).astype(int), strict=True))
    return synthetic.generate_click_counts(read_cities(data_directory, countries), click_totals, rng, preference_spread)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help=DATA_DIRECTORY_HELP)
    parser.add_argument("--countries", nargs="+", default=["US", "GB", "DE", "ES", "JP"], help="ISO country codes")
    parser.add_argument("--local", type=int, default=100, help="the number of local publishers per country")
    parser.add_argument("--national", type=int, default=40, help="the number of national publishers per country")
    parser.add_argument("--taste", type=float, default=0.3, help="the log-normal spread of the cities' preferences")
    parser.add_argument("--without", nargs="*", default=[], help="columns to drop from the log, such as region")
    parser.add_argument("--articles", type=int, default=50_000, help="the number of articles; 0 skips `label local`")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    simulation_arguments = options.data_directory, options.countries, options.local, options.national, options.seed
    with tempfile.TemporaryDirectory() as temporary_directory:
        workspace = f"{temporary_directory}/workspace"
        log_path = f"{temporary_directory}/clicks.parquet"
        click_log = simulate_click_log(*simulation_arguments, options.taste)
        pq.write_table(click_log.drop_columns(options.without), log_path)
        run_command("ingest", "clicks", log_path, "-w", workspace)
        for column in ("verdict", "paper_verdict"):
            print(column, duckdb.sql(VERDICT_COUNTS_QUERY.format(column=column, workspace=workspace)).fetchall())
        if not options.articles:
            return

        publishers = simulate_publishers(*simulation_arguments)
        rng = np.random.default_rng(options.seed)
        articles = synthetic.generate_articles(publishers, options.articles, NOISE_RATE, TRUSTED_FRACTION, rng)
        articles_path = f"{temporary_directory}/articles.parquet"
        pq.write_table(pa.Table.from_pylist(list(articles)), articles_path)
        run_command("ingest", "articles", articles_path, "-w", workspace)
        for group in run_command("label", "local", "-w", workspace)["groups"]:
            if group["by"] != "market":
                print(json.dumps(group))


if __name__ == "__main__":
    main()
