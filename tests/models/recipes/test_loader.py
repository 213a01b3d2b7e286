import pytest

from broadsheet.errors import BroadsheetError
from models.recipes.loader import list_built_in_recipes, load_recipe


@pytest.fixture
def recipe_path(tmp_path):
    return tmp_path / "recipe.yaml"


def test_ads_kblab_has_the_papers_settings():
    recipe = load_recipe("ads-kblab")
    assert recipe.network.crop == "efficientnet_b2.ra_in1k"
    assert recipe.network.page == "efficientnet_b2.ra_in1k"
    assert recipe.network.image_size == 260
    assert recipe.network.max_tokens == 64
    assert recipe.network.hidden == 512
    assert recipe.network.dropout == 0.3
    assert recipe.network.freeze == ()
    assert recipe.training.batch_size == 16
    assert recipe.training.learning_rate == 2e-5
    assert recipe.training.decay == 0.65


@pytest.mark.parametrize("name", list_built_in_recipes())
def test_recipe_round_trips_through_yaml(recipe_path, name):
    recipe = load_recipe(name)
    recipe_path.write_text(recipe.to_yaml())
    assert load_recipe(str(recipe_path)) == recipe


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_overrides_take_precedence_over_the_file_and_the_file_over_its_base(recipe_path, encoding):
    text = "base: ads-tiny\r\nnetwork:\r\n  text: off\r\ntraining:\r\n  epochs: 7\r\n  seed: 1\r\ndeepspeed:\r\n"
    recipe_path.write_bytes(text.encode(encoding))
    recipe = load_recipe(str(recipe_path), ["training.seed=2", "training.learning_rate=3e-4", "network.page=null"])
    assert recipe.network.image_size == 64
    assert recipe.network.text is None
    assert recipe.training.epochs == 7
    assert recipe.network.page is None
    assert recipe.training.seed == 2
    assert recipe.training.learning_rate == 3e-4


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["training.learnig_rate=1"], "did you mean training.learning_rate"),
        (["epochs=1"], "did you mean training.epochs"),
        (["training.epochs"], "expected key=value"),
        (["training.epochs=0"], "training.epochs: Input should be greater than 0"),
        (["training.views=2"], "network.kind=kblab supports only 1"),
        (["deepspeed.zero_stage=2", "deepspeed.precision=fp16"], "fp16 needs zero_stage 0"),
        (["deepspeed.offload=all"], "needs a zero_stage of at least 3"),
        (
            [f"network.{key}=off" for key in ("crop", "page", "text", "position", "weekday")],
            "ads-kblab: network: all inputs are disabled",
        ),
    ],
)
def test_error_names_an_invalid_setting(overrides, message):
    with pytest.raises(BroadsheetError, match=message):
        load_recipe("ads-kblab", overrides)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("network.member=2", "did you mean network.members"),
        ("network.kind=[other]", "network.kind must be one of kblab, context"),
        ("network.image_size=1000", "ads: network.image_size: Input should be a multiple of 64"),
        ("network.freeze=[]", "set network.members=1"),
        ("training.holdout=0.3", "at most 1/4"),
        ("deepspeed.zero_stage=3", "zero_stage of at most 2"),
    ],
)
def test_error_names_an_invalid_setting_of_the_context_network(override, message):
    with pytest.raises(BroadsheetError, match=message):
        load_recipe("ads", [override])


def test_error_for_an_unknown_recipe_lists_the_built_in_recipes():
    with pytest.raises(BroadsheetError, match=r"built-in recipes: .*ads-kblab"):
        load_recipe("kblab")


def test_local_news_recipe_accepts_the_articles_section_and_its_alias():
    settings = load_recipe("local", ["teacher=big", "articles.languages=[EN-us, no]"]).articles
    assert settings.teacher == "big"
    assert settings.languages == ("en", "no")


@pytest.mark.parametrize("key", ["teacher", "articles.teacher"])
def test_ads_recipe_rejects_keys_of_the_articles_section(key):
    with pytest.raises(BroadsheetError, match=f"unknown key {key}"):
        load_recipe("ads", [f"{key}=big"])
