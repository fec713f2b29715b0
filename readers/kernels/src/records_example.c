/* Finds the features in a record: a length, its CRC, an Example, and the Example's CRC.
 *
 *     Example { 1: Features { 1: entry { 1: name, 2: Feature { kind: List { 1: packed values } } } ... } }
 */
#include "records.h"

enum { LENGTH_SIZE = 8, CRC_SIZE = 4, HEAD_SIZE = LENGTH_SIZE + CRC_SIZE };
enum { LENGTH_DELIMITED = 2, LONGEST_LENGTH = 4 }; /* Lengths of 4 bytes reach 256 MiB. */

static bool unframe(Bytes record, Bytes *example) {
    if (record.size < HEAD_SIZE + CRC_SIZE) return false;
    *example = (Bytes){record.data + HEAD_SIZE, record.size - HEAD_SIZE - CRC_SIZE};
    return load64(record.data) == example->size &&
           load32(record.data + LENGTH_SIZE) == masked_crc((Bytes){record.data, LENGTH_SIZE}) &&
           load32(example->data + example->size) == masked_crc(*example);
}

/* Take the field of this number from the front of a message. */
INLINE bool take_field(Bytes *message, unsigned number, Bytes *content) {
    if (!message->size || message->data[0] != (number << 3 | LENGTH_DELIMITED)) return false;
    size_t size = 0, at = 1;
    for (bool more = true; more; at++) {
        if (at >= message->size || at > LONGEST_LENGTH) return false;
        size |= (size_t)(message->data[at] & 0x7F) << 7 * (at - 1);
        more = message->data[at] & 0x80;
    }
    if (size > message->size - at) return false;
    *content = (Bytes){message->data + at, size};
    *message = (Bytes){content->data + size, message->size - at - size};
    return true;
}

INLINE bool only_field(Bytes message, unsigned number, Bytes *content) {
    return take_field(&message, number, content) && !message.size;
}

static bool entries_of(Bytes record, Bytes *entries) {
    Bytes example;
    return unframe(record, &example) && only_field(example, 1, entries);
}

static bool take_feature(Bytes *entries, Feature *feature) {
    Bytes entry, value, list;
    if (!take_field(entries, 1, &entry) || !take_field(&entry, 1, &feature->name)) return false;
    if (!only_field(entry, 2, &value) || !value.size) return false;
    const unsigned kind = value.data[0] >> 3;
    if (kind < KIND_BYTES || kind > KIND_INTEGERS || !only_field(value, kind, &list)) return false;
    Bytes packed = list; /* An empty list has no field. */
    if (list.size && !only_field(list, 1, &packed)) return false;
    feature->kind = (Kind)kind, feature->packed = packed;
    switch (kind) {
    case KIND_BYTES:
        feature->count = 1;
        return list.size;
    case KIND_FLOATS:
        feature->count = packed.size / sizeof(float);
        return packed.size % sizeof(float) == 0;
    default:
        feature->count = varints_count(packed);
        return !packed.size || packed.data[packed.size - 1] < 0x80;
    }
}

/* The number of the feature with this name, or `count`. The search starts at `guess`, which is below `count`. */
static size_t find(const Feature *features, size_t count, Bytes name, size_t guess) {
    for (size_t tried = 0, at = guess; tried < count; tried++, at = at + 1 < count ? at + 1 : 0)
        if (features[at].name.size == name.size && !memcmp(features[at].name.data, name.data, name.size)) return at;
    return count;
}

size_t record_features(Bytes record, Feature features[MOST_FEATURES]) {
    Bytes entries;
    size_t count = 0;
    if (!entries_of(record, &entries)) return 0;
    for (; entries.size; count++) {
        if (count == MOST_FEATURES || !take_feature(&entries, &features[count])) return 0;
        if (find(features, count, features[count].name, 0) < count) return 0;
    }
    return count;
}

bool record_features_like(Bytes record, const Feature *model, size_t count, Feature *features) {
    Bytes entries;
    bool seen[MOST_FEATURES] = {0};
    if (!entries_of(record, &entries)) return false;
    for (size_t number = 0; number < count; number++) {
        Feature feature;
        if (!take_feature(&entries, &feature)) return false;
        const size_t at = find(model, count, feature.name, number);
        if (at == count || seen[at] || feature.kind != model[at].kind) return false;
        features[at] = feature, seen[at] = true;
    }
    return !entries.size;
}
