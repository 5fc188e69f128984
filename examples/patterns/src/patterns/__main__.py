"""Draw a pattern into a file: python -m patterns picture.png"""

import argparse

import numpy as np
from PIL import Image

from . import draw

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("output")
parser.add_argument("--steps", type=int, default=6000)
args = parser.parse_args()
seeds = np.kron(np.random.default_rng(0).random((20, 96)) < 0.06, np.ones((8, 8), bool))
Image.fromarray(draw(seeds, args.steps)).save(args.output)
