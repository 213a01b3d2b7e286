import re

import matplotlib

from broadsheet.ads.reports.charts import render_evaluation_charts


def test_no_rate_axis_exceeds_100_percent():
    perfect_model = {
        "name": "perfect",
        "by_text_length": [{"at_least": length, "sensitivity": 1.0, "specificity": 1.0} for length in (0, 10)],
        "roc": None,
        "calibration": {"bins": []},
    }
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        charts = render_evaluation_charts([perfect_model])
    tick_values = re.findall(rb">([\d.]+)%<", b"".join(charts.values()))
    assert max(map(float, tick_values)) == 100
