/* Reads one block's codes from a scan that has lost its stuffed bytes. Most of a decoder's time is spent here.
 *
 * Nothing here looks for the end of the data. The caller does after each MCU, and keeps an MCU's worth of zeros there.
 */
#ifndef FEEDLINE_JPEG_BITS_H
#define FEEDLINE_JPEG_BITS_H

#include "jpeg.h"

enum { REFILLED_BITS = 56, SYMBOLS_IN_REFILL = REFILLED_BITS / LONGEST_QUICK_SYMBOL };

typedef struct {
    uint64_t bits; /* The next ones are at the top. */
    unsigned count;
    const uint8_t *next;
} BitReader;

/* Without a branch: the bits of a byte that fits only in part are loaded again next time, to the same places. */
INLINE void refill(BitReader *reader) {
    reader->bits |= __builtin_bswap64(load64(reader->next)) >> reader->count;
    reader->next += (63 - reader->count) >> 3;
    reader->count |= REFILLED_BITS;
}

INLINE void consume(BitReader *reader, unsigned bits) {
    reader->bits <<= bits;
    reader->count -= bits;
}

INLINE int16_t take_quickly(BitReader *reader, const Huffman *table, size_t at, const JpegDecoder *decoder) {
    const uint32_t place = (uint32_t)(reader->bits >> table->lookup.shift[at]) + (uint32_t)table->lookup.offset[at];
    consume(reader, table->lookup.bits[at]);
    return decoder->extended[place];
}

INLINE int16_t take_slowly(BitReader *reader, Symbol symbol, const JpegDecoder *decoder) {
    const int place = (int)(reader->bits >> (64 - symbol.bits)) + symbol.offset;
    consume(reader, symbol.bits);
    return decoder->extended[place];
}

/* Add the next difference to a component's DC value. */
INLINE bool read_dc(BitReader *reader, const Huffman *table, const JpegDecoder *decoder, int *value) {
    refill(reader);
    const size_t at = reader->bits >> (64 - LOOKUP_BITS);
    if (UNLIKELY(!table->lookup.bits[at])) {
        const Symbol symbol = huffman_search(table, reader->bits);
        if (!symbol.bits) return false;
        *value += take_slowly(reader, symbol, decoder);
    } else {
        *value += take_quickly(reader, table, at, decoder);
    }
    return *value >= INT16_MIN && *value <= INT16_MAX;
}

/* Read the coefficients after number `last`. One test of `last` finds the block's end and every rare case. */
INLINE bool read_ac(BitReader *reader, const Huffman *table, const JpegDecoder *decoder, size_t last, Block *block) {
    for (;;) {
        refill(reader);
#pragma GCC unroll 3
        for (int turn = 0; turn < SYMBOLS_IN_REFILL; turn++) {
            const size_t at = reader->bits >> (64 - LOOKUP_BITS);
            last += table->lookup.advance[at];
            block->values[decoder->places[last]] = take_quickly(reader, table, at, decoder);
            if (UNLIKELY(last >= LAST_COEFFICIENT)) goto stopped;
        }
        continue;
    stopped:
        if (UNLIKELY(last >= NOT_IN_LOOKUP)) {
            refill(reader);
            const Symbol symbol = huffman_search(table, reader->bits);
            if (!symbol.bits) return false;
            last = last - NOT_IN_LOOKUP + symbol.advance;
            block->values[decoder->places[last]] = take_slowly(reader, symbol, decoder);
            if (last < LAST_COEFFICIENT) continue;
        }
        return last == LAST_COEFFICIENT || last >= END_OF_BLOCK; /* Between them, a run of zeros has left the block. */
    }
}

/* Pass over a block's coefficients, several in each step. Returns the number of the last one that it has passed,
 * from which `read_ac` has to go on, or END_OF_BLOCK. */
INLINE size_t skip_ac(BitReader *reader, const Huffman *table) {
    for (size_t last = 0;;) {
        refill(reader);
#pragma GCC unroll 3
        for (int turn = 0; turn < SYMBOLS_IN_REFILL; turn++) {
            const size_t at = reader->bits >> (64 - SKIP_BITS), reached = last + table->skips.advance[at];
            if (UNLIKELY(reached >= LAST_COEFFICIENT)) {
                /* A full block has no code for its end, so the bits after it belong to the next one. */
                if (reached < SKIP_ENDS_BLOCK || reached >= SKIP_ENDS_BLOCK + LAST_COEFFICIENT) return last;
                consume(reader, table->skips.bits[at]);
                return END_OF_BLOCK;
            }
            consume(reader, table->skips.bits[at]);
            last = reached;
        }
    }
}

#endif
