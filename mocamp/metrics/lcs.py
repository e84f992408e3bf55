"""Longest common subsequences, a whole column of the table at a time in one integer (Crochemore et al. 2001).

The usual table has a row for each reference word and a column for each hypothesis word. Down a column, the length
of the subsequence either stays or grows by one, so a bit for each row describes it: 1 where it stays, 0 where it grows.
"""

from collections.abc import Iterable, Sequence


class SubsequenceMatcher:
    """Matches a hypothesis against each of a reference's sentences, all at once.

    The sentences' rows lie one after another in the integer, with an unused bit after each to stop a carry.
    """

    def __init__(self, sentences: Sequence[Sequence[str]]) -> None:
        self.word_at: dict[int, str] = {}
        self.rows_of: dict[str, int] = {}  # a bit for each row that holds the word
        self.all_rows = 0
        first_row = 0
        for sentence in filter(None, sentences):
            for row, word in enumerate(sentence, first_row):
                self.word_at[row] = word
                self.rows_of[word] = self.rows_of.get(word, 0) | (1 << row)
            self.all_rows |= ((1 << len(sentence)) - 1) << first_row
            first_row += len(sentence) + 1

        # For distances of 1, 2, 4, ...: the rows whose sentence goes on for at least that many more words.
        self.jumps: list[tuple[int, int]] = []
        distance, rows = 1, self.all_rows & (self.all_rows >> 1)
        while rows:
            self.jumps.append((distance, rows))
            distance, rows = 2 * distance, rows & (rows >> distance)

    def length(self, hypothesis: Sequence[str]) -> int:
        """Count the words in a longest common subsequence, summed over the reference's sentences."""
        column = self.all_rows
        for word in hypothesis:
            column = self._next_column(column, word)
        return len(self.word_at) - column.bit_count()

    def matched_words(self, hypotheses: Iterable[Sequence[str]]) -> list[str]:
        """List the reference's words that lie on their sentence's longest common subsequence with any hypothesis."""
        matched = 0
        for hypothesis in hypotheses:
            matched |= self._matched_rows(hypothesis)
        bits = reversed(f"{matched:b}")
        return [self.word_at[row] for row, bit in enumerate(bits) if bit == "1"]

    def _next_column(self, column: int, word: str) -> int:
        """Extend the table by one hypothesis word. The addition's carry moves each growth to the earliest match."""
        matches = column & self.rows_of.get(word, 0)
        return ((column + matches) | (column - matches)) & self.all_rows

    def _matched_rows(self, hypothesis: Sequence[str]) -> int:
        """Walk back through the table, choosing among equally long subsequences as rouge-score does."""
        columns = [self.all_rows]
        for word in hypothesis:
            columns.append(self._next_column(columns[-1], word))

        matched, rows_left = 0, self.all_rows
        for word in reversed(hypothesis):
            matches, grows = self.rows_of.get(word, 0), ~columns.pop()
            # In each sentence, the walk climbs to the last row that matches or grows, and uses it up if it matches.
            rows_left = self._with_earlier_rows((matches | grows) & rows_left)
            last_rows = rows_left & ~(rows_left >> 1)
            used = last_rows & matches
            matched |= used
            rows_left ^= used
        return matched

    def _with_earlier_rows(self, rows: int) -> int:
        """Add every row that comes before one of these in its sentence."""
        for distance, reachable in self.jumps:
            rows |= (rows >> distance) & reachable
        return rows
