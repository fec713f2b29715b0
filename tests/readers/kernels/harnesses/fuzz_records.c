/* Takes the input as a record, and then as two Examples that it frames itself, since a fuzzer cannot guess CRCs.
 * The first two bytes say where the second Example starts. */
#include "check.h"
#include "records.h"

static Bytes framed(const uint8_t *example, uint64_t size) {
    uint8_t *record = malloc(size + 16);
    memcpy(record, &size, 8), memcpy(record + 12, example, size);
    const uint32_t crcs[2] = {masked_crc((Bytes){record, 8}), masked_crc((Bytes){example, size})};
    memcpy(record + 8, &crcs[0], 4), memcpy(record + 12 + size, &crcs[1], 4);
    return (Bytes){record, size + 16};
}

static void check_narrowed(Bytes packed, size_t count, const int64_t *wide, bool sound) {
    int32_t *narrow = malloc(count * sizeof *narrow);
    for (size_t at = 0; sound && at < count; at++) sound = wide[at] >= INT32_MIN && wide[at] <= INT32_MAX;
    CHECK(varints_narrow(packed, narrow, count) == sound);
    for (size_t at = 0; sound && at < count; at++) CHECK(narrow[at] == wide[at]);
    free(narrow);
}

/* Each list gets memory of its exact size, so that the sanitizer sees any step beyond it. */
static void decode_both_ways(const Feature *feature) {
    uint8_t *packed = memcpy(malloc(feature->packed.size), feature->packed.data, feature->packed.size);
    int64_t *numbers[2];
    bool done[2];
    for (int vectors = 0; vectors < 2; vectors++) {
        choose_instructions(vectors);
        CHECK(varints_count((Bytes){packed, feature->packed.size}) == feature->count);
        numbers[vectors] = malloc(feature->count * sizeof(int64_t));
        done[vectors] = varints_decode((Bytes){packed, feature->packed.size}, numbers[vectors]);
        check_narrowed((Bytes){packed, feature->packed.size}, feature->count, numbers[vectors], done[vectors]);
    }
    CHECK(done[0] == done[1] && (!done[0] || !memcmp(numbers[0], numbers[1], feature->count * sizeof(int64_t))));
    free(packed), free(numbers[0]), free(numbers[1]);
}

static bool lies_in(Bytes part, Bytes whole) {
    return part.data >= whole.data && part.size <= (size_t)(whole.data + whole.size - part.data);
}

static void check_features(Bytes record, const Feature *features, size_t count) {
    for (const Feature *feature = features; feature < features + count; feature++) {
        CHECK(lies_in(feature->name, record) && lies_in(feature->packed, record));
        if (feature->kind == KIND_FLOATS) CHECK(feature->count * sizeof(float) == feature->packed.size);
        if (feature->kind == KIND_INTEGERS) decode_both_ways(feature);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static Feature model[MOST_FEATURES], like[MOST_FEATURES];
    static bool prepared;
    if (!prepared) crc_prepare(), varints_prepare(), prepared = true;
    check_features((Bytes){data, size}, model, record_features((Bytes){data, size}, model));
    if (size < 2) return 0;
    const size_t split = MIN((size_t)(data[0] | data[1] << 8), size - 2);
    choose_instructions(false); /* So that the two CRCs check each other. */
    const Bytes first = framed(data + 2, split), second = framed(data + 2 + split, size - 2 - split);
    const size_t count = record_features(first, model);
    choose_instructions(true);
    CHECK(record_features(first, model) == count);
    check_features(first, model, count);
    if (count) CHECK(record_features_like(first, model, count, like));
    if (count && record_features_like(second, model, count, like)) check_features(second, like, count);
    free((void *)first.data), free((void *)second.data);
    return 0;
}
