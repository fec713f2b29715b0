/* CRC-32C, by the CPU's instruction or eight bytes at a time from tables. */
#include "records.h"

static const uint32_t POLYNOMIAL = 0x82F63B78, MASK_OFFSET = 0xA282EAD8;
enum { MASK_ROTATION = 15 };

/* tables[n][b] is the CRC of the byte b with n zeros after it. */
static uint32_t tables[8][256];

void crc_prepare(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int zeros = 0; zeros < 8; zeros++) {
            for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? POLYNOMIAL : 0);
            tables[zeros][byte] = crc;
        }
    }
}

static uint32_t crc_portable(uint32_t crc, const uint8_t *at, size_t size) {
    for (; size >= 8; size -= 8, at += 8) {
        const uint64_t word = load64(at) ^ crc;
        crc = 0;
#pragma GCC unroll 8
        for (int byte = 0; byte < 8; byte++) crc ^= tables[7 - byte][word >> 8 * byte & 0xFF];
    }
    for (; size; size--) crc = crc >> 8 ^ tables[0][(crc ^ *at++) & 0xFF];
    return crc;
}

#if HAVE_AVX2
AVX2 static uint32_t crc_avx2(uint32_t crc, const uint8_t *at, size_t size) {
    uint64_t wide = crc;
    for (; size >= 8; size -= 8, at += 8) wide = _mm_crc32_u64(wide, load64(at));
    for (crc = (uint32_t)wide; size; size--) crc = _mm_crc32_u8(crc, *at++);
    return crc;
}
#endif

uint32_t masked_crc(Bytes bytes) {
    const uint32_t crc = ~CHOSEN(crc)(UINT32_MAX, bytes.data, bytes.size);
    return (crc >> MASK_ROTATION | crc << (32 - MASK_ROTATION)) + MASK_OFFSET;
}
