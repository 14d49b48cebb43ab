"""Dates and times in their usual spellings."""

import numpy as np
import polars as pl

SECONDS_A_DAY = 86_400
SPREADSHEET_EPOCH = 25_569  # 1970-01-01 as a spreadsheet's serial number.

CLOCK = (
    r"(?i)(?:^|[ T,]+)(?<hour>[01]?\d|2[0-4]):(?<minute>[0-5]\d)(?::(?<second>[0-6]\d(?:\.\d+)?))?"
    r" ?(?<half>[ap]m)? ?(?:Z|UTC|GMT)?(?:(?<sign>[-+])(?<zone_hours>\d\d):?(?<zone_minutes>\d\d)?)?$"
)

YEAR = 365.2425
# Each calendar part, and the days that a column must span for it to tell more than the date does.
CALENDAR = {"hour": 2, "weekday": 14, "day of the month": 60, "season (cos)": 270, "season (sin)": 270}


def calendar_part(part: str, days: np.ndarray) -> np.ndarray:
    """From about −1.5 to 1.5, as a standardised column is."""
    whole = np.floor(days)
    if part == "hour":
        return 3 * (days - whole).round(6) - 1.5
    if part == "weekday":
        return np.asarray((whole + 3) % 7 / 2 - 1.5)  # 1970 began on a Thursday.
    if part == "day of the month":
        dates = whole.astype("M8[D]")
        return (dates - dates.astype("M8[M]")).astype(float) / 10 - 1.5
    return np.asarray(1.5 * (np.cos if part == "season (cos)" else np.sin)(2 * np.pi * whole / YEAR))


def calendar_parts(days: np.ndarray) -> tuple[str, ...]:
    """Those that these dates can teach."""
    span = np.ptp(days)
    return tuple(
        part for part, least in CALENDAR.items() if span >= least and np.ptp(calendar_part(part, days))
    )


def days_from_text(text: pl.Series, day_first: bool) -> pl.Series:
    """Days since 1970 from a date, a time of day, both, or a spreadsheet's serial number; else null."""
    cell = pl.col("text")
    serial = pl.when(cell.str.contains(r"^\d{5}(\.\d+)?$")).then(cell.cast(pl.Float64, strict=False))
    date = cell.str.replace(CLOCK, "").str.replace(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", "")
    dashed = pl.col("date").str.replace(r"(\d)(st|nd|rd|th)\b", "${1}").str.replace_all(r"[-/., ]+", "-")
    parts = text.to_frame("text").with_columns(date=date, clock=cell.str.extract_groups(CLOCK))
    parts = parts.unnest("clock").with_columns(dashed=dashed)
    day = pl.when(pl.col("date") == "").then(0).otherwise(_day(day_first).cast(pl.Float64))
    return parts.select(pl.coalesce(serial - SPREADSHEET_EPOCH, day + _seconds() / SECONDS_A_DAY)).to_series()


def _day(day_first: bool) -> pl.Expr:
    date, dashed = pl.col("date"), pl.col("dashed")
    numeric = "%d-%m" if day_first else "%m-%d"

    def parsed(source: pl.Expr, shape: str, *layouts: str) -> pl.Expr:
        # %Y alone would take the 24 of 24-01-05 for the year 24.
        fitting = pl.when(source.str.contains(shape)).then(source)
        return pl.coalesce(fitting.str.to_date(layout, strict=False) for layout in layouts)

    undotted = pl.when(~date.str.contains(r"\d\.\d")).then(dashed)  # 1.2.10 is more often a version.
    return pl.coalesce(
        parsed(dashed, r"^\d{4}-", "%Y-%m-%d", "%Y-%B-%d"),
        parsed(date, r"\.\d{4}$", "%d.%m.%Y"),
        parsed(date, r"^\d\d\.\d\d\.\d\d$", "%d.%m.%y"),
        parsed(dashed, r"-\d{4}$", f"{numeric}-%Y", "%d-%B-%Y", "%B-%d-%Y"),
        parsed(undotted, r"-\d\d$", f"{numeric}-%y", "%d-%B-%y"),
        parsed(undotted + "-1", r"^((19|20)\d\d-\d\d|\p{L}+-\d{4})-1$", "%Y-%m-%d", "%B-%Y-%d"),
        parsed(date, r"^\d{8}$", "%Y%m%d"),
    )


def _seconds() -> pl.Expr:
    def part(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64, strict=False).fill_null(0)

    half = pl.col("half").str.to_lowercase()
    hour = pl.when(half.is_null()).then(part("hour")).otherwise(part("hour") % 12 + 12 * (half == "pm"))
    east = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    minutes = 60 * hour + part("minute") - east * (60 * part("zone_hours") + part("zone_minutes"))
    return 60 * minutes + part("second")
