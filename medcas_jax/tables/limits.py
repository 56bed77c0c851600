"""The most that a table may hold. Each is far above what people bring."""

ROWS = 200_000_000
ROW_BYTES = 8 << 20
HEADER_BYTES = 256 << 10
TITLE_ROWS = 50
WORKBOOK_BYTES = 1 << 30
CELL_CHARACTERS = 1_000
NOTE_CHARACTERS = 1_000_000
