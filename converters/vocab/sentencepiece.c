/* SentencePiece's tokenizer.model, a protocol buffer. The fields we read:
 *
 *     1 piece       { 1 text, 2 score, 3 type }
 *     2 trainer     { 3 model type }
 *     3 normalizer  { 2 character map, 3 add dummy prefix, 4 remove extra white space } */
#include "converters/vocab/vocab.h"

#define MODEL_TYPE_UNIGRAM 1
#define MODEL_TYPE_BPE 2

struct field {
    uint64_t number, integer;
    struct span bytes; /* of anything but a variable-length integer */
};

struct settings {
    uint64_t model_type;
    bool normalizes;
    int64_t pieces;
};

static bool take_integer(struct span *message, uint64_t *value)
{
    *value = 0;
    for (int shift = 0; shift < 64 && message->size; shift += 7) {
        uint8_t byte = (uint8_t)*message->data++;
        message->size--;
        *value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

static bool take_field(struct span *message, struct field *field)
{
    enum { WIRE_INTEGER = 0, WIRE_8_BYTES = 1, WIRE_SIZED = 2, WIRE_4_BYTES = 5 };
    uint64_t tag;
    if (!take_integer(message, &tag))
        return false;
    *field = (struct field){.number = tag >> 3, .bytes = span_of("")};
    uint64_t wire = tag & 7, size = wire == WIRE_8_BYTES ? 8 : 4;
    if (wire == WIRE_INTEGER)
        return take_integer(message, &field->integer);
    if (wire == WIRE_SIZED ? !take_integer(message, &size) : wire != WIRE_8_BYTES && wire != WIRE_4_BYTES)
        return false;
    if (size > message->size)
        return false;
    field->bytes = (struct span){message->data, size};
    *message = (struct span){message->data + size, message->size - size};
    return true;
}

/* Sorts a small message's fields by number. Those that it lacks keep their contents. */
static bool read_fields(struct span message, struct field fields[5])
{
    for (struct field field; message.size;) {
        if (!take_field(&message, &field))
            return false;
        if (field.number < 5)
            fields[field.number] = field;
    }
    return true;
}

static bool read_piece(struct vocab *vocab, struct span message, int64_t id)
{
    struct field fields[5] = {[1].bytes = span_of(""), [3].integer = TOKEN_NORMAL};
    float score = 0;
    if (!read_fields(message, fields) || fields[3].integer < TOKEN_NORMAL || fields[3].integer > TOKEN_BYTE)
        return false;
    if (fields[2].bytes.size == sizeof score)
        memcpy(&score, fields[2].bytes.data, sizeof score);

    /* The runtime looks for user-defined tokens before it marks spaces, so those with a mark must be merged. */
    enum token_type type = (enum token_type)fields[3].integer;
    if (type == TOKEN_USER_DEFINED &&
        memmem(fields[1].bytes.data, fields[1].bytes.size, SPACE_MARK, strlen(SPACE_MARK)))
        type = TOKEN_NORMAL;
    vocab_set(vocab, id, fields[1].bytes, type, score);
    return true;
}

static bool read_model(struct vocab *vocab, struct span message, struct settings *settings)
{
    struct field trainer[5] = {[3].integer = MODEL_TYPE_UNIGRAM}, normalizer[5] = {[3].integer = 1, [4].integer = 1};
    for (struct field field; message.size;)
        if (!take_field(&message, &field) ||
            (field.number == 1 && !read_piece(vocab, field.bytes, settings->pieces++)) ||
            (field.number == 2 && !read_fields(field.bytes, trainer)) ||
            (field.number == 3 && !read_fields(field.bytes, normalizer)))
            return false;
    settings->model_type = trainer[3].integer;
    settings->normalizes = normalizer[2].bytes.size || normalizer[4].integer;
    vocab->add_space_prefix = normalizer[3].integer;
    return settings->pieces > 0;
}

bool vocab_read_sentencepiece_model(struct vocab *vocab, const char *path, struct error *err)
{
    struct text contents = {0};
    struct settings settings = {0};
    vocab->sentencepiece = true;
    bool ok = file_load(path, JSON_MAX_BYTES, &contents, err) &&
              (read_model(vocab, text_span(&contents), &settings) ||
               fail(err, "%s: is cut short or is not a SentencePiece model", path)) &&
              (settings.model_type == MODEL_TYPE_BPE ||
               fail(err, "%s: is not a BPE model, the only kind that llama.cpp runs for this architecture", path));
    if (ok && settings.normalizes)
        report_note(vocab->options->reporter,
                    "tokenizer.model normalizes characters or white space; llama.cpp does not");
    text_free(&contents);
    return ok;
}
