import numpy as np

from broadsheet.local_news.text.place_mentions import find_place_names_and_stems, get_domestic_countries
from models.local_news.article.lexicon import NGRAM_BUCKET_COUNT, Lexicon


def test_place_features_generalize_to_an_unseen_language():
    texts = ["Fire in Spokane", "Fair in Tacoma", "Vote in Paris", "Rates rise"] * 5
    fitted_lexicon = Lexicon.fit(texts, [{"language": "en"}] * 20, np.array([1, 1, 0, 0] * 5), np.ones(20))
    lexicon = Lexicon.from_bytes(fitted_lexicon.to_bytes())
    logits = lexicon.compute_logits(["Festa a Bergamo", "Festa a Tacoma"], [{"language": "it"}] * 2)
    domestic_logit, foreign_logit = logits[:, 0]
    assert domestic_logit > 0
    assert foreign_logit < 0


def test_stored_lexicon_with_three_place_features_computes_logits():
    lexicon = Lexicon(
        idf=np.ones(NGRAM_BUCKET_COUNT),
        by_places=np.array([2, 0, 0, -1]),
        by_both=np.append(np.zeros(NGRAM_BUCKET_COUNT), [3, 0, 0, -1]),
    )
    assert lexicon.compute_logits(["Festa a Bergamo"], [{"language": "it"}]).tolist() == [[1, 2]]


def test_word_derived_from_a_place_name_is_a_stem():
    names, stems = find_place_names_and_stems("Eine Hamburgerin in Bonn, ein Bonner", frozenset(["DE"]))
    assert names == {"Bonn"}
    assert stems == {"Hamburg"}


def test_region_name_is_found_in_its_native_script():
    names, _ = find_place_names_and_stems("岩手で大雪", frozenset(["JP"]))
    assert "岩手" in names


def test_norway_is_domestic_for_bokmal_and_nynorsk():
    assert "NO" in get_domestic_countries("nb", None)
    assert get_domestic_countries("nn", None) == get_domestic_countries("nb", None)
