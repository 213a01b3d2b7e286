import pytest

from broadsheet.storage.retries import VERIFIED_ENDPOINTS_VARIABLE
from spark_etl import session


@pytest.mark.parametrize("archive_exists", [True, False])
def test_class_archive_is_in_the_java_options_only_if_it_exists(tmp_path, monkeypatch, archive_exists):
    archive_path = tmp_path / "spark-classes.jsa"
    if archive_exists:
        archive_path.touch()
    monkeypatch.setattr(session, "CLASS_ARCHIVE_PATH", archive_path)
    settings = session._build_settings("local[1]", str(tmp_path), is_python_bound=False)
    assert (f'"-XX:SharedArchiveFile={archive_path}"' in settings["spark.driver.extraJavaOptions"]) is archive_exists


def test_jvm_receives_the_java_options(spark):
    jvm_arguments = spark._jvm.java.lang.management.ManagementFactory.getRuntimeMXBean().getInputArguments()
    expected_arguments = {option.strip('"') for option in session._build_java_options(is_python_bound=False)}
    assert expected_arguments <= set(jvm_arguments)


def test_executors_receive_the_verified_endpoints(tmp_path, monkeypatch):
    monkeypatch.setenv(VERIFIED_ENDPOINTS_VARIABLE, "digest")
    settings = session._build_settings(None, str(tmp_path), is_python_bound=False)
    assert settings[f"spark.executorEnv.{VERIFIED_ENDPOINTS_VARIABLE}"] == "digest"
