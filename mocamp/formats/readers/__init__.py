"""A reader for each kind of file that holds users' text. `mocamp.formats.text` chooses among them."""
