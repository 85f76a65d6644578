"""A model whose figures can be worked out by hand, and readers of pages and tables."""

import base64
import re
from xml.etree import ElementTree

import numpy as np

from gpusvm import SVC

X = np.array([-1, 0, 1, 2, 2.5, 3.5, 4, 5, 6, 7])[:, None]
Y = np.array([0, 0, 0, 1, 0, 0, 0, 1, 1, 1])


def line(labels=(0, 1)):
    return SVC(kernel="linear", C=np.inf, tol=1e-9).fit([[1.0], [5.0]], np.array(labels))


def pictures(page):
    return [ElementTree.fromstring(base64.b64decode(data)) for data in re.findall(r'base64,([^"]+)', page)]


def table_rows(text):
    return [line[2:-2].split(" | ") for line in text.splitlines() if line.startswith("| ")]
