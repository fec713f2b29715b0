/* Builds the tables that turn the next bits of a scan into symbols.
 *
 * A symbol's low half is the `size` of the value whose bits follow the code. An AC symbol's high half is the run of
 * zeros before that value.
 */
#include "jpeg.h"

enum { LARGEST_DC_SIZE = 11, LARGEST_AC_SIZE = 10, SIXTEEN_ZEROS = 0xF0 };

/* The values of each size lie from 1 << size on, in the order of their bits. Place 1 holds the 0 of size 0. */
void huffman_fill_extended(int16_t extended[EXTENDED_SIZE]) {
    extended[0] = extended[1] = 0;
    for (int size = 1; size <= LARGEST_DC_SIZE; size++) {
        const int count = 1 << size;
        for (int bits = 0; bits < count; bits++)
            extended[count + bits] = (int16_t)(bits < count / 2 ? bits - count + 1 : bits);
    }
}

/* One of 0 bits, for a symbol that no file of 8 bits can need. */
static Symbol symbol_of(const Huffman *table, int code, int length) {
    const int symbol = table->source[LONGEST_CODE + code + table->code_to_symbol[length]];
    const int size = table->is_ac ? symbol & 15 : symbol;
    if (size > (table->is_ac ? LARGEST_AC_SIZE : LARGEST_DC_SIZE)) return (Symbol){0};
    if (!size && symbol && symbol != SIXTEEN_ZEROS) return (Symbol){0};
    /* The offset takes the code away again, so that the reader need not mask it off. */
    return (Symbol){(uint8_t)(length + size), (uint8_t)(symbol ? (symbol >> 4) + 1 : END_OF_BLOCK),
                    (1 << size) - (code << size)};
}

static int first_code(const Huffman *table, int length) { return table->code_limit[length - 1] << 1; }

static void enter(Huffman *table, int at, Symbol symbol) {
    table->lookup.bits[at] = symbol.bits, table->lookup.advance[at] = symbol.advance;
    /* A symbol of 0 bits gives one bit without an offset, which is a place that `extended` has. */
    table->lookup.shift[at] = (uint8_t)(64 - MAX(symbol.bits, 1)), table->lookup.offset[at] = symbol.offset;
}

bool huffman_build(Huffman *table, Bytes source, bool is_ac) {
    if (table->source_size == source.size && !memcmp(table->source, source.data, source.size)) return true;
    table->source_size = 0, table->is_ac = is_ac, table->has_skips = false;
    memcpy(table->source, source.data, source.size);
    for (int length = 1, symbols = 0; length <= LONGEST_CODE; length++) {
        const int count = source.data[length - 1];
        table->code_to_symbol[length] = symbols - first_code(table, length);
        table->code_limit[length] = first_code(table, length) + count;
        if (table->code_limit[length] >= 1 << length) return false; /* No code may be all ones. */
        symbols += count;
    }
    for (size_t at = LONGEST_CODE; at < source.size && !is_ac; at++)
        if (source.data[at] > LARGEST_DC_SIZE) return false; /* libjpeg checks these even if they never occur. */

    const Symbol missing = {0, NOT_IN_LOOKUP, 0};
    int filled = 0;
    for (int length = 1; length <= LOOKUP_BITS; length++) {
        for (int code = first_code(table, length); code < table->code_limit[length]; code++) {
            Symbol symbol = symbol_of(table, code, length);
            if (!symbol.bits || symbol.bits > LONGEST_QUICK_SYMBOL) symbol = missing;
            while (filled < (code + 1) << (LOOKUP_BITS - length)) enter(table, filled++, symbol);
        }
    }
    while (filled < 1 << LOOKUP_BITS) enter(table, filled++, missing);
    table->source_size = source.size;
    return true;
}

Symbol huffman_search(const Huffman *table, uint64_t bits) {
    for (int length = 1; length <= LONGEST_CODE; length++) {
        const int code = (int)(bits >> (64 - length));
        if (code < table->code_limit[length]) return symbol_of(table, code, length);
    }
    return (Symbol){0};
}

/* A symbol, and after it the symbols of `rest` if the reader can take them all in one step. */
static Skip joined(Symbol first, Skip rest) {
    if (first.advance == END_OF_BLOCK) return (Skip){first.bits, SKIP_ENDS_BLOCK};
    const int bits = first.bits + rest.bits, advance = first.advance + rest.advance;
    if (bits > LONGEST_QUICK_SYMBOL || advance % SKIP_ENDS_BLOCK >= LAST_COEFFICIENT)
        return (Skip){first.bits, first.advance};
    return (Skip){(uint8_t)bits, (uint8_t)advance};
}

/* The entry for some bits is their first symbol and then the entry for the bits that are left. So tables are built
 * for each width in turn, the one for w bits at 1 << w. */
void huffman_build_skips(Huffman *table) {
    Skip by_width[2 << SKIP_BITS];
    const Skip none = {0, 0};
    for (int width = 1; width <= SKIP_BITS; width++) {
        Skip *entries = by_width + (1 << width);
        int filled = 0;
        for (int length = 1; length <= width; length++) {
            for (int code = first_code(table, length); code < table->code_limit[length]; code++) {
                const Symbol first = symbol_of(table, code, length);
                const bool usable = first.bits && first.bits <= LONGEST_QUICK_SYMBOL;
                const int left = width - first.bits;
                for (; filled < (code + 1) << (width - length); filled++) {
                    const Skip rest = usable && left > 0 ? by_width[1 << left | (filled & ((1 << left) - 1))] : none;
                    entries[filled] = usable ? joined(first, rest) : none;
                }
            }
        }
        while (filled < 1 << width) entries[filled++] = none;
    }
    for (int bits = 0; bits < 1 << SKIP_BITS; bits++) {
        const Skip entry = by_width[1 << SKIP_BITS | bits];
        table->skips.bits[bits] = entry.bits;
        table->skips.advance[bits] = entry.bits ? entry.advance : LAST_COEFFICIENT; /* That stops the reader. */
    }
    table->has_skips = true;
}
