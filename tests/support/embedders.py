"""Embedders that need no model, and give the same vectors in every process."""

import re
import zlib

import numpy as np


class FakeEmbedder:
    """A bag of words: texts are near when they share words. It records what it is asked to do."""

    instant = False

    def __init__(self, identity="fake", width=64):
        self.identity = identity
        self.width = width
        self.loaded = False
        self.embedded = []

    def load(self):
        self.loaded = True

    def embed(self, texts):
        self.load()
        self.embedded += texts
        vectors = np.array([self.vector(text) for text in texts], dtype=np.float32)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def unread_share(self, text):
        return 0

    def vector(self, text):
        words = sorted(re.findall(r"\w+", text.casefold())) or [""]
        seeds = [zlib.crc32(word.encode()) for word in words]
        return sum(np.random.RandomState(seed).standard_normal(self.width) for seed in seeds)


class AngleEmbedder(FakeEmbedder):
    """Puts a text on the unit circle, at the number of degrees that it starts with."""

    def __init__(self):
        super().__init__("angle", width=2)

    def vector(self, text):
        angle = np.radians(float(text.split()[0]))
        return np.array([np.cos(angle), np.sin(angle)])
