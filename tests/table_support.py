"""A made-up table with the usual mess, whose targets follow from its columns by a known rule."""

import numpy as np
import pandas as pd


def orchard(rows=240, seed=0):
    rng = np.random.default_rng(seed)
    weight, sugar = rng.normal(150_000, 30_000, rows).round(), rng.normal(0.12, 0.02, rows).round(4)
    soil = rng.choice(["clay", "loam", "sand"], rows)
    ripeness = (sugar - 0.12) / 0.02 + (soil == "loam") - (soil == "sand")
    table = pd.DataFrame(
        {
            "tree_id": np.arange(rows) + 1,
            "weight": weight,  # A million times the scale of sugar, and of no use for the grade.
            "sugar": sugar,
            "soil": soil,
            "picked": pd.Timestamp("2024-09-01") + pd.to_timedelta(rng.integers(0, 60, rows), "D"),
            "farm": "Hillside",
            "grade": np.array(["cider", "cooking", "table"])[np.digitize(ripeness, [-0.6, 0.6])],
            "price": (2000 + 300 * ripeness + weight / 200 + rng.normal(0, 40, rows)).round(2),
        }
    )
    table.loc[::40, "weight"] = np.nan
    return table
