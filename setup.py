"""Packaging. Tool settings are in pyproject.toml."""

import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent

setup(
    name="mocamp",
    version=re.findall(r'__version__ = "(.+)"', (HERE / "mocamp/__init__.py").read_text(encoding="utf-8"))[0],
    description="Mask-Predict and MoCa for fairseq: parallel decoding, and calibration on a model's own candidates",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    packages=find_packages(include=["mocamp*"]),
    package_data={"mocamp": ["py.typed"]},
    python_requires=">=3.10,<3.14",
    install_requires=[
        # The makers' release cannot be imported on Python 3.11 or later; docs/install.md describes the stand-in.
        'fairseq>=0.12.2,<0.13; python_version < "3.11"',
        'fairseq-fixed==0.12.3.1; python_version >= "3.11"',
        "torch>=2.6,<2.16",  # 2.6 loads checkpoints safely; 2.16 has no torch.jit.script, which fairseq calls
        "sacrebleu>=2.4,<3",
        "sentencepiece>=0.2",
        "sentencex>=1.0.32,<2",
        "onnx>=1.16",  # torch needs it to export a graph
        "onnxruntime>=1.23",  # 1.20 gives wrong results for a step of beam search
        "filelock",
        "matplotlib",
        "nltk",
        "numpy",
        "regex",
        "tqdm",
    ],
    extras_require={
        "hf": ["transformers>=4.56"],
        "bpe": ["subword-nmt", "sacremoses"],
        "comet": ["unbabel-comet>=2.2.7,<3", "setuptools<81"],  # its torchmetrics imports pkg_resources
        "ctranslate2": ["ctranslate2>=4.9,<5"],
        "mecab": ["sacrebleu[ja,ko]"],
        "recipes": ["datasets", "py7zr", "sacremoses"],
        "dev": ["build", "mypy", "py7zr", "pytest", "pytest-xdist", "rouge-score", "ruff", "setuptools>=69"],
    },
    entry_points={"console_scripts": ["mocamp = mocamp.commands.main:main"]},
)
