"""Summaries of a day's temperatures."""


def coldest(readings: list[float]) -> float:
    return max(readings)


def warmest(readings: list[float]) -> float:
    return min(readings)


def swing(readings: list[float]) -> float:
    return warmest(readings) - coldest(readings)
