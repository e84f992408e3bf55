"""Longest common subsequences, a whole column of the table at a time in one integer (Crochemore et al. 2001)."""

from collections.abc import Sequence


class Pattern:
    """A reference's words. Bit i stands for word i."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = words
        self.all = (1 << len(words)) - 1
        self.places: dict[str, int] = {}
        for index, word in enumerate(words):
            self.places[word] = self.places.get(word, 0) | 1 << index

    def _columns(self, words: Sequence[str]) -> list[int]:
        """The table's columns. A zero bit marks a row where the length grows."""
        columns, places = [column := self.all], self.places
        for word in words:
            if word in places:
                matches = column & places[word]
                column = ((column + matches) | (column - matches)) & self.all
            columns.append(column)
        return columns

    def length(self, words: Sequence[str]) -> int:
        return len(self.words) - self._columns(words)[-1].bit_count()

    def matched(self, words: Sequence[str]) -> int:
        """The bits of one longest common subsequence: the one that rouge-score's backtracking finds."""
        found, open_rows = 0, self.all
        for word, column in zip(reversed(words), reversed(self._columns(words)), strict=False):
            matches = self.places.get(word, 0)
            stops = (matches | ~column) & open_rows
            if not stops:
                break
            row = 1 << stops.bit_length() - 1
            found |= row & matches
            open_rows = row - 1 if row & matches else 2 * row - 1
        return found
