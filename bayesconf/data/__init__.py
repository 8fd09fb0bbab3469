"""Small public data sets for the demonstrations, the manual and the gallery."""

from importlib.resources import files

import pandas as pd

from bayesconf.errors import InputError

#: What each data set holds, and where it comes from.
CREDITS = {
    "aircondit": "Hours between failures of an aircraft's air conditioning. Proschan (1963), via "
    "Cox & Snell (1981) and the R package boot.",
    "animals": "Mean body weight in kilograms and brain weight in grams of 28 species. Rousseeuw & "
    "Leroy (1987), via the R package MASS.",
    "bcg": "Log risk ratios (yi) and their variances (vi) in 13 trials of the BCG vaccine. Colditz "
    "et al. (1994), via the R packages metadat and metafor.",
    "birthwt": "Birth weights in grams at Baystate Medical Center. Hosmer & Lemeshow (1989), via "
    "the R package MASS.",
    "lidocaine": "Deaths (y) among patients (m) given lidocaine (1) or not (0) in six trials. Hine "
    "et al. (1989) and Normand (1999), as in Hjort & Schweder (2018), Table 4.1.",
    "nile": "The Nile's annual discharge at Aswan in 10^8 cubic metres, 1871-1970. Cobb (1978), "
    "via statsmodels.",
    "portpirie": "Annual maximum sea levels in metres at Port Pirie, 1923-1987. Tawn (1993) and "
    "Coles (2001), via the R package evd.",
    "remission": "Cancer remission (y) and a labelling index (x) in 27 patients. Freeman (1987), "
    "via the R package boot.",
    "sleep": "Extra hours of sleep of ten patients under two drugs. Cushny & Peebles (1905) and "
    "Student (1908), via the R package datasets.",
    "us_1929_1940": "US output, consumption and government spending in billions of chained 2017 "
    "dollars, from the Bureau of Economic Analysis (GDPCA, PCECCA, and a level chained back with "
    "A822RL1A225NBEA). Investment is the remainder.",
}


def load(name: str) -> pd.DataFrame:
    """A bundled data set, by its name in `CREDITS`; its credit is in ``attrs["credit"]``."""
    if name not in CREDITS:
        raise InputError(f"There is no data set {name!r}. Choose from {', '.join(CREDITS)}.")
    with files(__name__).joinpath(f"{name}.csv").open() as stream:
        table = pd.read_csv(stream)
    table.attrs["credit"] = CREDITS[name]
    return table
