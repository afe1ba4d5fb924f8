"""How each instruction is encoded, in rows that read like those of Intel's manual.

    "psrld":  "66 0F 72/2 V N I"      a prefix, an opcode map, the opcode with its digit, and the operands

A vector instruction is listed under its SSE name, and one row serves its legacy, VEX and EVEX encodings: with a `v`
in front it is VEX, unless the operands or the row ask for EVEX. A general instruction is listed without its size
suffix. `|` separates rows, and the first that fits the operands is taken, so the shortest comes first.

Operands are in Intel's order, the reverse of a template's. Each is the field that holds it, then the kinds allowed:

    R   ModRM.reg     V   vvvv, which a legacy encoding lacks    M   ModRM.rm, which may also be memory
    O   the opcode    S   the top of a last byte                 N   ModRM.rm, but never memory       F   no field
    g   general       m   only memory    i   memory with an index    v   with a vector of them    a   rax    c   cl
        Any other letter is that kind of register, and none is any vector register.
    I   a byte        Is  a byte whose sign is extended    Iz  as wide as the operation, up to 4 bytes
    Iq  8 bytes       I1  the number 1, which takes no bytes

The other words are:

    VEX, EVEX   the only encoding that it has                L1, L2   a length that the operands do not show
    W1          the W bit is set; with E1, only in EVEX      sized    W and 66 follow the operation's size
    byte        for bytes, the opcode is one less
    1/2, =4     the bytes of memory that it reads, if not a whole vector; EVEX counts displacements in those
"""

OPCODES: dict[str, str] = {}
CONDITIONS = {name: code for code, name in enumerate("o no b ae e ne be a s ns p np l ge le g".split())}


def define(rows: dict[str, str]) -> None:
    """Rows for a mnemonic that has some already are tried after those."""
    for mnemonic, text in rows.items():
        OPCODES[mnemonic] = f"{OPCODES[mnemonic]} | {text}" if mnemonic in OPCODES else text


# General registers

define({name: f"83/{digit} sized Mg Is | {8 * digit + 5:02X} sized byte Fa Iz | 81/{digit} sized byte Mg Iz | "
              f"{8 * digit + 1:02X} sized byte Mg Rg | {8 * digit + 3:02X} sized byte Rg Mg"
        for name, digit in {"add": 0, "or": 1, "and": 4, "sub": 5, "xor": 6, "cmp": 7}.items()})
define({name: f"D1/{digit} sized byte Mg I1 | C1/{digit} sized byte Mg I | D3/{digit} sized byte Mg Fc"
        for name, digit in {"shl": 4, "shr": 5, "sar": 7}.items()})
define({name: f"F7/{digit} sized byte Mg" for name, digit in {"neg": 3, "mul": 4, "div": 6, "idiv": 7}.items()})
define({f"set{name}": f"0F {0x90 + code:02X}/0 Mg" for name, code in CONDITIONS.items()})
define({f"cmov{name}": f"0F {0x40 + code:02X} sized Rg Mg" for name, code in CONDITIONS.items()})
define({
    "mov": "B8 Ol Iz | B8 sized Ow Iz | B0 Ob Iz | C7/0 sized byte Mg Iz | B8 sized Oq Iq | 89 sized byte Mg Rg | "
           "8B sized byte Rg Mg",
    "movzb": "0F B6 sized Rg Mg", "movzw": "0F B7 sized Rg Mg", "movsb": "0F BE sized Rg Mg",
    "movsw": "0F BF sized Rg Mg", "movsl": "63 sized Rg Mg", "lea": "8D sized Rg Mm",
    "test": "A9 sized byte Fa Iz | F7/0 sized byte Mg Iz | 85 sized byte Mg Rg",
    "imul": "0F AF sized Rg Mg | 6B sized Rg Mg Is | 69 sized Rg Mg Iz",
    "lzcnt": "F3 0F BD sized Rg Mg", "popcnt": "F3 0F B8 sized Rg Mg",
    "shlx": "VEX 66 0F38 F7 sized Rg Mg Vg", "shrx": "VEX F2 0F38 F7 sized Rg Mg Vg",
    "sarx": "VEX F3 0F38 F7 sized Rg Mg Vg",
    "xadd": "0F C1 sized byte Mg Rg", "xchg": "87 sized byte Mm Rg", "cmpxchg": "0F B1 sized byte Mg Rg",
    "cmpxchg16b": "0F C7/1 W1 Mm", "prefetcht0": "0F 18/1 Mm", "prefetcht1": "0F 18/2 Mm",
    "ldmxcsr": "0F AE/2 Mm", "stmxcsr": "0F AE/3 Mm",
    "push": "50 Oq", "pop": "58 Oq", "call": "FF/2 Mq", "jmp": "FF/4 Mq",
})
WITHOUT_OPERANDS = {
    "cltd": "99", "cqto": "48 99", "cpuid": "0F A2", "xgetbv": "0F 01 D0", "pause": "F3 90", "leave": "C9", "ret": "C3",
    "endbr64": "F3 0F 1E FA", "vzeroupper": "C5 F8 77", "tilerelease": "C4 E2 78 49 C0",
}

# Floats

_FLOAT_TYPES = {"ps": "", "pd": "66 E1", "ss": "F3 =4", "sd": "F2 E1 =8"}
_WIDE_FLOAT_TYPES = {"ps": (0, ""), "pd": (0, "W1"), "ss": (1, "=4"), "sd": (1, "W1 =8")}  # where W tells them apart

for _type, _words in _FLOAT_TYPES.items():
    define({name + _type: f"{_words} 0F {opcode} R V M"
            for name, opcode in {"add": "58", "mul": "59", "sub": "5C", "min": "5D", "div": "5E", "max": "5F"}.items()})
    define({"sqrt" + _type: f"{_words} 0F 51 R {'V' * (_type[0] == 's')} M",
            "cmp" + _type: f"{_words} 0F C2 R V M I | EVEX {_words} 0F C2 Rk V M I"})
for _type, (_step, _words) in _WIDE_FLOAT_TYPES.items():
    define({f"f{name}{order}{_type}": f"66 0F38 {first + offset + _step:02X} {_words} R V M"
            for name, first in {"madd": 0x98, "msub": 0x9A, "nmadd": 0x9C, "nmsub": 0x9E}.items()
            for order, offset in {132: 0, 213: 0x10, 231: 0x20}.items()})
    define({"scalef" + _type: f"EVEX 66 0F38 {0x2C + _step:02X} {_words} R V M"})
for _index, (_type, (_step, _words)) in enumerate(_WIDE_FLOAT_TYPES.items()):
    define({"round" + _type: f"66 0F3A {8 + _index:02X} {_words.replace('W1', 'E1')} R {'V' * _step} M I",
            "rndscale" + _type: f"EVEX 66 0F3A {8 + _index:02X} {_words} R {'V' * _step} M I"})
for _type in "ps", "pd":
    define({name + _type: f"{_FLOAT_TYPES[_type]} 0F {opcode} R V M" for name, opcode in
            {"unpckl": "14", "unpckh": "15", "and": "54", "andn": "55", "or": "56", "xor": "57"}.items()})
define({
    "movups": "0F 10 R M | 0F 11 M R", "movaps": "0F 28 R M | 0F 29 M R", "movapd": "66 0F E1 28 R M",
    "movupd": "66 0F E1 10 R M | 66 0F E1 11 M R",
    "movss": "F3 0F 10 =4 R Mm | F3 0F 11 =4 Mm R", "movsd": "F2 0F E1 10 =8 R Mm | F2 0F E1 11 =8 Mm R",
    "pextrq": "66 0F3A W1 16 Nq R I",
    "movd": "66 0F 6E =4 R Ml | 66 0F 7E =4 Ml R", "movq": "66 0F W1 6E R Nq | 66 0F W1 7E Nq R",
    "movddup": "F2 0F E1 12 =8 Rx M", "movmskps": "0F 50 Rg M", "movmskpd": "66 0F 50 Rg M",
    "ucomiss": "0F 2E =4 R M", "ucomisd": "66 0F E1 2E =8 R M",
    "broadcastss": "66 0F38 18 =4 R M", "broadcastsd": "66 0F38 E1 19 =8 R M",
    "blendps": "66 0F3A 0C R V M I",
    "blendvps": "VEX 66 0F3A 4A R V M S", "blendvpd": "VEX 66 0F3A 4B R V M S",
    "blendmps": "EVEX 66 0F38 65 R V M", "blendmpd": "EVEX 66 0F38 W1 65 R V M",
})

# Conversions. The suffix of a narrowing one is the size of its source, where that of its result would not tell.

for _name, _row in {"cvtpd2ps": "66 0F E1 5A R M", "cvttpd2dq": "66 0F E1 E6 R M", "cvtqq2ps": "EVEX 0F W1 5B R M",
                    "cvtuqq2ps": "EVEX F2 0F W1 7A R M", "cvttpd2udq": "EVEX 0F W1 78 R M"}.items():
    define({_name + "x": _row, _name + "y": "L1 " + _row, _name: f"{_row[:-1]}N | L2 {_row}m"})
define({
    "cvtps2pd": "0F 5A 1/2 R M", "cvtss2sd": "F3 0F 5A =4 R V M", "cvtsd2ss": "F2 0F E1 5A =8 R V M",
    "cvtdq2ps": "0F 5B R M", "cvtdq2pd": "F3 0F E6 1/2 R M", "cvtqq2pd": "EVEX F3 0F W1 E6 R M",
    "cvtudq2ps": "EVEX F2 0F 7A R M", "cvtudq2pd": "EVEX F3 0F 7A 1/2 R M", "cvtuqq2pd": "EVEX F3 0F W1 7A R M",
    "cvttps2dq": "F3 0F 5B R M", "cvttps2qq": "EVEX 66 0F 7A 1/2 R M", "cvttpd2qq": "EVEX 66 0F W1 7A R M",
    "cvttps2udq": "EVEX 0F 78 R M", "cvttps2uqq": "EVEX 66 0F 78 1/2 R M",
    "cvttss2si": "F3 0F 2C sized =4 Rg M", "cvttsd2si": "F2 0F 2C sized =8 Rg M",
    "cvttss2usi": "EVEX F3 0F 78 sized =4 Rg M", "cvttsd2usi": "EVEX F2 0F 78 sized =8 Rg M",
})
for _type, _prefix in {"ss": "F3", "sd": "F2"}.items():
    define({f"cvtsi2{_type}l": f"{_prefix} 0F 2A =4 R V Mg", f"cvtsi2{_type}q": f"{_prefix} 0F W1 2A =8 R V Mg",
            f"cvtusi2{_type}l": f"EVEX {_prefix} 0F 7B =4 R V Mg",
            f"cvtusi2{_type}q": f"EVEX {_prefix} 0F W1 7B =8 R V Mg"})

# Integer lanes

define({name: f"66 {words} R V M" for name, words in {
    "paddd": "0F FE", "paddq": "0F E1 D4", "psubd": "0F FA", "psubq": "0F E1 FB",
    "pmulld": "0F38 40", "pmullq": "EVEX 0F38 W1 40", "pmuludq": "0F E1 F4",
    "psllvd": "0F38 47", "psllvq": "0F38 W1 47", "psrlvd": "0F38 45", "psrlvq": "0F38 W1 45",
    "psravd": "0F38 46", "psravq": "EVEX 0F38 W1 46",
    "punpckldq": "0F 62", "permd": "0F38 36", "permps": "0F38 16", "permt2ps": "EVEX 0F38 7F",
    "permi2ps": "EVEX 0F38 77",
}.items()})
for _name, _opcode in {"pand": "DB", "pandn": "DF", "por": "EB", "pxor": "EF"}.items():
    define({_name: f"66 0F {_opcode} R V M", _name + "d": f"EVEX 66 0F {_opcode} R V M"})
for _name, _opcode in {"pmins": "39", "pminu": "3B", "pmaxs": "3D", "pmaxu": "3F"}.items():
    define({_name + "d": f"66 0F38 {_opcode} R V M", _name + "q": f"EVEX 66 0F38 W1 {_opcode} R V M"})
define({name: f"66 {words} R V M | EVEX 66 {words} Rk V M" for name, words in {
    "pcmpeqd": "0F 76", "pcmpeqq": "0F38 E1 29", "pcmpgtd": "0F 66", "pcmpgtq": "0F38 E1 37"}.items()})
define({
    "pcmpd": "EVEX 66 0F3A 1F Rk V M I", "pcmpq": "EVEX 66 0F3A W1 1F Rk V M I",
    "pcmpud": "EVEX 66 0F3A 1E Rk V M I", "pcmpuq": "EVEX 66 0F3A W1 1E Rk V M I",
    "pslld": "66 0F 72/6 V N I", "psrld": "66 0F 72/2 V N I", "psrad": "66 0F 72/4 V N I",
    "psllq": "66 0F E1 73/6 V N I", "psrlq": "66 0F E1 73/2 V N I", "psraq": "EVEX 66 0F W1 72/4 V N I",
    "pabsd": "66 0F38 1E R M", "pabsq": "EVEX 66 0F38 W1 1F R M",
    "plzcntd": "EVEX 66 0F38 44 R M", "plzcntq": "EVEX 66 0F38 W1 44 R M",
    "pbroadcastd": "66 0F38 58 =4 R M | EVEX 66 0F38 7C R Mg",
    "pbroadcastq": "66 0F38 E1 59 =8 R M | EVEX 66 0F38 W1 7C R Mg",
    "pmovqd": "EVEX F3 0F38 35 1/2 M R",
})
for _name, _row in {"bw": "0 1/2", "bd": "1 1/4", "wd": "3 1/2", "dq": "5 1/2"}.items():
    define({"pmovsx" + _name: f"66 0F38 2{_row} R M", "pmovzx" + _name: f"66 0F38 3{_row} R M"})

# Shuffles

define({
    "shufps": "0F C6 R V M I", "pshufd": "66 0F 70 R M I", "palignr": "66 0F3A 0F R V M I",
    "permq": "66 0F3A W1 00 R M I", "permpd": "66 0F3A W1 01 R M I", "perm2f128": "66 0F3A 06 R V M I",
    "alignd": "EVEX 66 0F3A 03 R V M I", "shuff32x4": "EVEX 66 0F3A 23 R V M I",
    "insertf128": "66 0F3A 18 R V M I", "insertf32x4": "EVEX 66 0F3A 18 =16 R V M I",
    "insertf64x4": "EVEX 66 0F3A W1 1A =32 R V M I", "extractf128": "66 0F3A 19 M R I",
    "extractf32x4": "EVEX 66 0F3A 19 =16 M R I", "extractf64x4": "EVEX 66 0F3A W1 1B =32 M R I",
})

# Masks

define({f"k{name}w": f"VEX L1 0F {opcode} Rk Vk Mk"
        for name, opcode in {"and": "41", "andn": "42", "or": "45", "xnor": "46", "xor": "47"}.items()})
define({
    "kmovw": "VEX 0F 90 Rk Mk | VEX 0F 91 Mm Rk | VEX 0F 92 Rk Mg | VEX 0F 93 Rg Mk", "knotw": "VEX 0F 44 Rk Mk",
    "kortestw": "VEX 0F 98 Rk Mk", "kortestb": "VEX 66 0F 98 Rk Mk",
})

# The opcode that copies a register with R and M exchanged.
REVERSED_MOVES = {"movaps": 0x29, "movapd": 0x29, "movups": 0x11, "movupd": 0x11}
# Comparisons whose names hold their predicate: the mnemonic that takes it as a last byte, and that byte.
PREDICATED = {f"cmp{name}{type}": (f"cmp{type}", bytes([code])) for type in _FLOAT_TYPES
              for name, code in {"eq": 0, "lt": 1, "le": 2, "neq": 4}.items()}
PREDICATED |= {f"pcmp{name}{type}": (f"pcmp{type}", bytes([code])) for type in ("d", "q", "ud", "uq")
               for name, code in {"lt": 1, "le": 2, "neq": 4}.items()}
