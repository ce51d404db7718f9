"""The warning that a call's nodes have feature values unlike those of training."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path

from hyperset_core.inference.dhgnn.feature_issues import format_feature_issues

API_DIRECTORY_PREFIX = f"{Path(__file__).parent}{os.sep}"


def warn_feature_issues(unseen_categories: Iterable[str], out_of_range: Iterable[str]) -> None:
    """Issue one `UserWarning` that names the features in both arguments, if there are any."""
    names_by_field = {"unseen_categories": unseen_categories, "out_of_range": out_of_range}
    if messages := format_feature_issues(names_by_field):
        warnings.warn(" ".join(messages), skip_file_prefixes=(API_DIRECTORY_PREFIX,))
