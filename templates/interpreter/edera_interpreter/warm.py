"""Loads what most cells need into a Python kernel. Libraries load much of themselves only when they are first used."""

import matplotlib.pyplot as plt
import pandas as pd
from IPython.core.getipython import get_ipython


def warm_up() -> None:
    figure, axes = plt.subplots()
    axes.plot([0, 1])
    axes.set_title("Warm")
    for value in (figure, pd.DataFrame({"column": [0.5]})):
        get_ipython().display_formatter.format(value)
    plt.close(figure)
