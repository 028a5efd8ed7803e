#include "formats/model/pretokenizer.h"

#include <stdio.h>

/* clang-format off */
#define CONTRACTION "(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])"
#define LEAD        "[^\\r\\n\\p{L}\\p{N}]?"
#define SYMBOLS     " ?[^\\s\\p{L}\\p{N}]+"
#define SPACES      "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

#define LLAMA3(digits) CONTRACTION "|" LEAD "\\p{L}+|" digits "|" SYMBOLS "[\\r\\n]*|" SPACES

#define CASED(upper, lower, tail, digits) \
    LEAD upper "*" lower "+" tail "|" LEAD upper "+" lower "*" tail "|" digits "|" SYMBOLS "[\\r\\n/]*|" SPACES

/* llama.cpp knows only ASCII case, and does not count marks as letters. */
#define CASED_STEP(tail, digits) {                                                                  \
    CASED("[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]", "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]", tail, digits),   \
    CASED("[^\\P{L}a-z]", "[^\\P{L}A-Z]", tail, digits)}

/* In llama.cpp, a range never matches white space beyond ASCII. */
#define CJK_STEP {                                                                                  \
    "[\\x{4E00}-\\x{9FA5}\\x{800}-\\x{4E00}\\x{AC00}-\\x{D7FF}]+",                                  \
    "[^\\s\\x{0}-\\x{7FF}\\x{9FA6}-\\x{ABFF}\\x{E000}-\\x{10FFFF}]+"}
#define DEEPSEEK_PUNCTUATION(first_cjk) \
    "\\s?[!-/:-~\\x{FF01}-\\x{FF0F}\\x{FF1A}-\\x{FF5E}\\x{2018}-\\x{201F}\\x{" first_cjk "}-\\x{3002}]+"

#define DEEPSEEK3(lead, symbol) \
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|" lead "?[\\p{L}\\p{M}]+| ?" symbol "+[\\r\\n]*|" SPACES

/* llama.cpp has its own list of Han characters, keeps camelCase whole, and does not count marks as letters. */
#define HAN \
    "\\x{3400}-\\x{4DBF}\\x{4E00}-\\x{9FFF}\\x{F900}-\\x{FAFF}\\x{20000}-\\x{2A6DF}\\x{2A700}-\\x{2EBEF}\\x{2F800}-\\x{2FA1F}"
#define KIMI_UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}&&[^\\p{Han}]]"
#define KIMI_LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}&&[^\\p{Han}]]"
#define KIMI(han, words) "[" han "]+|" words CONTRACTION "?|\\p{N}{1,3}|" SYMBOLS "[\\r\\n]*|" SPACES

#define DEEPSEEK_LETTERS \
    "A-Za-z\\x{B5}\\x{C0}-\\x{D6}\\x{D8}-\\x{F6}\\x{F8}-\\x{1BA}\\x{1BC}-\\x{1BF}\\x{1C4}-\\x{293}" \
    "\\x{295}-\\x{2AF}\\x{370}-\\x{373}\\x{376}\\x{377}\\x{37B}-\\x{37D}\\x{37F}\\x{386}\\x{388}-\\x{38A}\\x{38C}" \
    "\\x{38E}-\\x{3A1}\\x{3A3}-\\x{3F5}\\x{3F7}-\\x{481}\\x{48A}-\\x{52F}\\x{531}-\\x{556}\\x{10A0}-\\x{10C5}" \
    "\\x{13A0}-\\x{13F5}\\x{13F8}-\\x{13FD}\\x{1C90}-\\x{1CBA}\\x{1CBD}-\\x{1CBF}\\x{1D00}-\\x{1D2B}" \
    "\\x{1D6B}-\\x{1D77}\\x{1D79}-\\x{1D9A}\\x{1E00}-\\x{1F15}\\x{1F18}-\\x{1F1D}\\x{1F20}-\\x{1F45}" \
    "\\x{1F48}-\\x{1F4D}\\x{1F50}-\\x{1F57}\\x{1F59}\\x{1F5B}\\x{1F5D}\\x{1F5F}-\\x{1F7D}\\x{1F80}-\\x{1FB4}" \
    "\\x{1FB6}-\\x{1FBC}\\x{1FBE}\\x{1FC2}-\\x{1FC4}\\x{1FC6}-\\x{1FCC}\\x{1FD0}-\\x{1FD3}\\x{1FD6}-\\x{1FDB}" \
    "\\x{1FE0}-\\x{1FEC}\\x{1FF2}-\\x{1FF4}\\x{1FF6}-\\x{1FFC}\\x{2102}\\x{2107}\\x{210A}-\\x{2113}\\x{2115}" \
    "\\x{2119}-\\x{211D}\\x{2124}\\x{2126}\\x{2128}\\x{212A}-\\x{212D}\\x{212F}-\\x{2134}\\x{2139}" \
    "\\x{213C}-\\x{213F}\\x{2145}-\\x{2149}\\x{214E}\\x{2183}\\x{2184}\\x{2C00}-\\x{2C7B}\\x{2C7E}-\\x{2CE4}" \
    "\\x{2CEB}-\\x{2CEE}\\x{2CF2}\\x{2CF3}\\x{A640}-\\x{A66D}\\x{A680}-\\x{A69B}\\x{A722}-\\x{A76F}" \
    "\\x{A771}-\\x{A787}\\x{A78B}-\\x{A78E}\\x{AB70}-\\x{ABBF}\\x{FB00}-\\x{FB06}\\x{FB13}-\\x{FB17}" \
    "\\x{FF21}-\\x{FF3A}\\x{FF41}-\\x{FF5A}\\x{10400}-\\x{1044F}\\x{104B0}-\\x{104D3}\\x{104D8}-\\x{104FB}" \
    "\\x{10C80}-\\x{10CB2}\\x{10CC0}-\\x{10CF2}\\x{118A0}-\\x{118DF}\\x{1E900}-\\x{1E943}"

static const struct pretokenizer pretokenizers[] = {
    {"gpt-2|phi-2|mpt|olmo|jais|trillion|mellum|gigachat", false, false, {{GPT2_PATTERN}}},
    {"smollm|refact|starcoder|command-r|codeshell|exaone|minerva-7b", false, false, {{"\\p{N}"}, {GPT2_PATTERN}}},
    {"llama-bpe|llama3|llama-v3|falcon3|falcon-h1|pixtral|lfm2|midm-2.0", true, true, {{LLAMA3("\\p{N}{1,3}")}}},
    {"dbrx|smaug-bpe|glm4|chatglm-bpe", false, false, {{LLAMA3("\\p{N}{1,3}")}}},
    {"qwen2|deepseek-r1-qwen|stablelm2|hunyuan|megrez|kormo", false, false, {{LLAMA3("\\p{N}")}}},
    {"qwen35", false, false, {
        {CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" SPACES}}},
    {"gpt-4o|llama4|minimax-m2|kanana2", false, false, {CASED_STEP(CONTRACTION "?", "\\p{N}{1,3}")}},
    {"tekken", true, true, {CASED_STEP("", "\\p{N}")}},
    {"kimi-k2", false, false, {
        {KIMI("\\p{Han}", LEAD KIMI_UPPER "*" KIMI_LOWER "+" CONTRACTION "?|" LEAD KIMI_UPPER "+" KIMI_LOWER "*"),
         KIMI(HAN, LEAD "[^\\P{L}" HAN "]+")}}},
    {"deepseek-v3|hunyuan-dense", false, false, {
        {"\\p{N}{1,3}"},
        {"[\\x{4E00}-\\x{9FA5}\\x{3040}-\\x{309F}\\x{30A0}-\\x{30FF}]+"},
        {DEEPSEEK3("[^\\r\\n\\p{L}\\p{P}\\p{S}]", "[\\p{P}\\p{S}]"), /* to llama.cpp, ~ is no symbol */
         DEEPSEEK3("(?:[^\\r\\n\\p{L}\\p{P}\\p{S}]|~)", "[^\\p{L}\\p{M}\\p{N}\\p{Z}\\p{C}~]")}}},
    {"deepseek-llm", false, false, {
        {"[\\r\\n]"},
        {"\\s?[" DEEPSEEK_LETTERS "]+"},
        {DEEPSEEK_PUNCTUATION("3000"), DEEPSEEK_PUNCTUATION("3001")},
        {"\\s+$"},
        CJK_STEP,
        {"\\p{N}", "\\p{N}+"}}},
    {"deepseek-coder", false, false, {{"[\\r\\n]"}, {"\\s?\\p{L}+"}, {"\\s?\\p{P}+"}, CJK_STEP, {"\\p{N}"}}},
    {"bailingmoe|bailingmoe2", false, false, {
        {"'(?i:[sdmt]|ll|ve|re)|" LEAD "+\\p{L}+|\\p{N}|" SYMBOLS "+[\\r\\n]*|\\s*[\\r\\n]|\\s+(?!\\S)|\\s+",
         LLAMA3("\\p{N}")}}},
    {"default", false, false, {{"[\\p{P}$+<=>^~|]+"}, {GPT2_PATTERN}, {"\\p{N}+"}, {"[0-9][0-9][0-9]"}}},
};
/* clang-format on */

const struct pretokenizer *pretokenizer_named(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(pretokenizers); i++)
        if (choices_have(pretokenizers[i].names, span_of(name)))
            return &pretokenizers[i];
    return NULL;
}

static bool has_patterns(const struct pretokenizer *known, const struct text *patterns, int count)
{
    for (int i = 0; i < MAX_SPLITS; i++) {
        const char *pattern = known->steps[i].pattern;
        if (i < count ? !pattern || !span_is(text_span(&patterns[i]), pattern) : pattern != NULL)
            return false;
    }
    return true;
}

const struct pretokenizer *pretokenizer_matching(const struct text *patterns, int count, bool ignore_merges)
{
    const struct pretokenizer *best = NULL;
    for (const struct pretokenizer *known = pretokenizers; known < pretokenizers + COUNT_OF(pretokenizers); known++)
        if (has_patterns(known, patterns, count) && (!best || known->ignore_merges == ignore_merges))
            best = known;
    return best;
}

void pretokenizer_canonical(struct text *canonical, struct span pattern)
{
    static const char *const spellings[][2] = {
        {"(?i:'s|'t|'re|'ve|'m|'ll|'d)", CONTRACTION},
        {"\\p{N}{1}", "\\p{N}"},
        {"\r", "\\r"},
        {"\n", "\\n"},
    };
    while (pattern.size) {
        uint32_t codepoint;
        size_t size = MAX(utf8_decode(pattern, &codepoint), 1);
        char character[16];
        snprintf(character, sizeof character, codepoint < 0x80 ? "%c" : "\\x{%X}", codepoint);
        const char *spelled = character;
        for (size_t i = 0; i < COUNT_OF(spellings); i++)
            if (span_starts(pattern, spellings[i][0])) {
                size = strlen(spellings[i][0]);
                spelled = spellings[i][1];
            }
        text_add_string(canonical, spelled);
        pattern = (struct span){pattern.data + size, pattern.size - size};
    }
}

/* Printable Latin-1 stands for itself; the other bytes take the characters from U+0100, in order. */
uint32_t byte_level_character(uint8_t byte)
{
    if (byte <= ' ')
        return 256 + byte;
    if (byte >= 0x7F && byte <= 0xA0)
        return 256 + 33 + (byte - 0x7F);
    return byte == 0xAD ? 256 + 67 : byte;
}
