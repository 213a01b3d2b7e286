"""Groups articles into stories: the connected components of articles that share a title or a canonical URL."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from broadsheet.local_news.ground_truth.publisher_settings import NON_LOCAL
from broadsheet.local_news.text.gazetteer import KILOMETERS_PER_DEGREE

MAX_NEIGHBOR_DISTANCE_KILOMETERS = 250  # Publishers within this distance share stories that are local to both.


def assign_stories(articles: DataFrame) -> DataFrame:
    """Add `story`, the minimum `title_key` in the article's story.

    Args:
        articles: Rows with `title_key` and `url_hash`, which is a hash of the canonical URL or null.
    """
    # The nodes of the graph are title keys. An edge joins two that occur with one URL.
    min_title_key = F.min("title_key").over(Window.partitionBy("url_hash"))
    edges = articles.where("url_hash is not null").select("title_key", min_title_key.alias("neighbor"))
    edges = edges.where("title_key != neighbor")
    edges = edges.union(edges.select("neighbor", "title_key")).distinct().localCheckpoint()
    stories = edges.groupBy("title_key").agg(F.least("title_key", F.min("neighbor")).alias("story"))
    # Label propagation: each node takes the minimum story of its neighbors until no story changes.
    while True:
        neighbor_stories = (
            edges.join(stories.toDF("neighbor", "neighbor_story"), "neighbor")
            .groupBy("title_key")
            .agg(F.min("neighbor_story").alias("neighbor_story"))
        )
        candidates = stories.join(neighbor_stories, "title_key").localCheckpoint()
        stories = candidates.select("title_key", F.least("story", "neighbor_story").alias("story"))
        if candidates.where("neighbor_story < story").isEmpty():
            break
    return articles.join(stories, "title_key", "left").withColumn("story", F.coalesce("story", "title_key"))


def is_syndicated() -> Column:
    """Return whether the row's story has a non-local publisher, or local publishers whose home areas are far apart.

    The expression reads `story` and the publisher's `verdict`, `home_area`, `latitude` and `longitude`. If a home area
    has no coordinates, any two different home areas count as far apart.
    """
    by_story = Window.partitionBy("story")

    def compute_range(name: str) -> Column:
        return F.max(name).over(by_story) - F.min(name).over(by_story)

    has_non_local_publisher = F.bool_or(F.col("verdict") == NON_LOCAL).over(by_story)
    east_west_degrees = compute_range("longitude") * F.cos(F.radians(F.min("latitude").over(by_story)))
    distance = F.hypot(compute_range("latitude"), east_west_degrees) * KILOMETERS_PER_DEGREE
    is_far_apart = distance > MAX_NEIGHBOR_DISTANCE_KILOMETERS
    lacks_coordinates = F.bool_or(F.col("home_area").isNotNull() & F.col("latitude").isNull()).over(by_story)
    has_several_home_areas = F.min("home_area").over(by_story) != F.max("home_area").over(by_story)
    is_assumed_far_apart = lacks_coordinates & has_several_home_areas
    return F.coalesce(has_non_local_publisher | is_far_apart | is_assumed_far_apart, F.lit(False))
