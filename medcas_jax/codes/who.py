"""CCS categories for the three-character categories of WHO's ICD-10 that ICD-10-CM left out.

Each takes the group in which ICD-10-CM or ICD-9-CM files the same conditions. The choices are ours.
"""

SAME_SUBDIVISIONS = {"E12": "E13", "E14": "E13"}
"""Categories whose fourth characters mean what they do in one of ICD-10-CM's."""

_MEMBERS = {
    1: "A16",
    5: "B21 B22 B23 B24",
    7: "A97",
    8: "B98",
    10: "Z24 Z25 Z26 Z27",
    43: "C97",
    58: "E90",
    79: "G22",
    83: "G41",
    90: "H03 H13 H19",
    91: "H06 H45 H48 H58",
    109: "I64",
    117: "I98",
    120: "I84",
    128: "J46",
    136: "K07 K10",
    155: "K93",
    178: "O05 O06",
    181: "Z35",
    195: "O81 O83 O84 O95 O96 O97",
    204: "M03 M09",
    206: "M82",
    211: "M68 M73",
    220: "P20 P21",
    224: "P75",
    231: "T02 T08",
    229: "T10",
    230: "T12",
    239: "T00",
    240: "T29 T95",
    244: "T01 T03 T04 T05 T06 T09 T11 T13 T35 T90 T91 T92 T93 T94 T96 T97 T98",
    248: "R02",
    254: "Z50",
    255: "Z58 Z61",
    256: "Z10",
    257: "Z54",
    259: "R72 R95 R96 R98",
    652: "F92",
    653: "F00",
    654: "F83",
    657: "F38",
    658: "F61 F62",
    660: "Y91",
    662: "X60 X61 X62 X63 X64 X65 X66 X67 X68 X69 X70 X84",
    2613: "X40 X41 X42 X43 X44 X45 X46 X47 X48 X49 Y10 Y11 Y12 Y13 Y14 Y15 Y16 Y17 Y18 Y19",
    2616: "Y60 Y61 Y88",
    2617: " ".join(f"Y{number}" for number in range(40, 60)),
    2620: "X59 Y34",
}
CATEGORIES = {stem: str(category) for category, stems in _MEMBERS.items() for stem in stems.split()}
