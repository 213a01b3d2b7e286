import pytest

from broadsheet.local_news.text import gazetteer


def test_ambiguous_city_is_not_located():
    assert gazetteer.locate_city("springfield", None, "US") is None


def test_region_disambiguates_city():
    assert gazetteer.locate_city("springfield", "il", "US").latitude == pytest.approx(39.8, abs=0.1)


@pytest.mark.parametrize(
    ("city", "country", "expected"),
    [("Köln", "DE", "Köln"), ("McAllen", "US", "McAllen"), ("no such town", "US", "No Such Town")],
)
def test_a_normalized_city_is_displayed_in_its_usual_spelling(city, country, expected):
    assert gazetteer.format_city_name(*gazetteer.normalize_location(city, None, country)) == expected


def test_country_na_is_missing_for_city_outside_namibia():
    assert gazetteer.normalize_location("Boston", "MA", "NA") == ("boston", "ma", None)
