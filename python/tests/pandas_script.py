"""Everyday pandas, whose output must be the same in a sandbox as natively."""

import importlib.metadata
import io
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytz

rng = np.random.default_rng(3)
rows = 100_000
sales = pd.DataFrame(
    {
        "at": pd.date_range("2024-03-01", periods=rows, freq="min", tz="Europe/Paris"),
        "shop": rng.choice(["Nîmes", "Lyon", "Metz"], rows),
        "item": rng.integers(0, 50, rows),
        "cents": rng.integers(0, 10**9, rows),
        "weight": np.where(rng.random(rows) < 0.1, np.nan, rng.random(rows)),
    }
)
sales.to_csv("sales.csv.gz", index=False)
sales.to_csv("sales.csv", index=False)
by_shop, by_time = sales.groupby("shop"), sales.set_index("at")
names = pd.DataFrame({"item": range(40), "name": [f"item {it}" for it in range(40)]})
names.insert(0, "is_even", names["item"] % 2 == 0)
with closing(sqlite3.connect(":memory:")) as database:
    names.to_sql("names", database, index=False)
    from_sql = pd.read_sql("select * from names where item > 35", database)

for result in (
    pd.read_csv("sales.csv.gz").describe(),
    pd.read_csv("sales.csv", memory_map=True, dtype={"shop": "category"}).dtypes,
    by_shop.agg({"cents": ["sum", "median", "nunique"], "weight": ["mean", "std", "count"]}),
    by_shop.size() ** 2 * 100,
    by_shop.cumcount().tail() ** 2 * 100,
    by_shop["cents"].rank().head(),
    by_shop["weight"].apply(lambda it: it.quantile(0.9)),
    sales["shop"].value_counts() ** 2 * 100,
    sales["shop"].astype("category").value_counts() ** 2 * 100,
    sales.count() ** 2,
    sales.isna().sum() ** 3,
    sales.index[-3:] ** 2,
    sales.merge(names, how="outer", on="item").sort_values(["cents", "at"]).tail(),
    sales.pivot_table("cents", "item", "shop", "sum", margins=True).stack().tail(),
    pd.crosstab(sales["shop"], pd.qcut(sales["weight"], 3)),
    by_time["cents"].resample("W").sum(),
    by_time["weight"].interpolate().rolling("1h").median().ewm(span=5).mean().tail(),
    sales["at"].dt.tz_convert("Asia/Tokyo").dt.strftime("%F %R %Z").tail(),
    pd.to_datetime(["3 May 2150", "1890-01-02 03:04"], format="mixed") + pd.offsets.BMonthEnd(),
    sales["shop"].str.upper().str.extract("(.)(.+)").drop_duplicates(),
    pd.get_dummies(sales["shop"]).sum(),
    sales.query("item == 7 and cents > 5e8").sample(3, random_state=1),
    sales[["cents", "weight"]].corr(),
    sales.head(3).melt("item", ["cents", "weight"]).convert_dtypes(),
    pd.read_json(io.StringIO(sales.head(3).to_json(date_format="iso"))),
    pd.Series([[1, 2], [], [3]]).explode().repeat([1, 2, 1, 2]),
    pd.qcut(sales["cents"], 4, labels=False).head() * 10**9,
    from_sql,
    pd.Timestamp("2024-07-01 12:00", tz="UTC").tz_convert(pytz.timezone("Europe/Paris")),
    importlib.metadata.version("pandas"),
    importlib.metadata.entry_points(group="none"),
):
    print(result, end="\n\n")
