"""One pass over slots that each hold a word or a blank: CTC with glancing (Gu and Kong 2021)."""
