/* Reads the Examples in TFRecord records.
 *
 * It takes records with right CRCs in which each feature is written once, as packed numbers or a single bytes value,
 * and nothing else is written. Every tag and length is checked. Protobuf takes every other case.
 */
#ifndef FEEDLINE_RECORDS_H
#define FEEDLINE_RECORDS_H

#include "common.h"

/* records_crc.c */

/* Call it once, before any CRC. */
void crc_prepare(void);
/* The CRC-32C, rotated and offset as TFRecord stores it. */
uint32_t masked_crc(Bytes bytes);

/* records_example.c */

/* Finding a name among those of the first record may take a comparison with each. */
enum { MOST_FEATURES = 256 };
/* The numbers of the fields of a Feature. */
typedef enum { KIND_BYTES = 1, KIND_FLOATS = 2, KIND_INTEGERS = 3 } Kind;

/* It points into the record. */
typedef struct {
    Bytes name, packed;
    Kind kind;
    size_t count;
} Feature;

/* Check a framed record and list its features, whose names differ. Returns how many there are, or 0. */
size_t record_features(Bytes record, Feature features[MOST_FEATURES]);
/* The same for a record that must have the names and kinds of `model`. They are listed in the model's order. */
bool record_features_like(Bytes record, const Feature *model, size_t count, Feature *features);

/* records_varints.c */

/* Call it once, before any number is narrowed. */
void varints_prepare(void);
size_t varints_count(Bytes packed);
/* `out` has room for `varints_count` numbers. The last byte must end a number, and no byte may change meanwhile. */
bool varints_decode(Bytes packed, int64_t *out);
/* The same as int32, where `count` is `varints_count`. False also if a number does not fit. */
bool varints_narrow(Bytes packed, int32_t *restrict out, size_t count);

#endif
