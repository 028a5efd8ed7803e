#include "quant/repack.h"

#include "formats/layout/planar.h"

/* Unpacks at most MAX_BLOCK weights to signed levels, with a step for every 32. */
static void unpack_levels(const struct codec *codec, enum type from, const uint8_t *stored, int64_t count,
                          int8_t *levels, float *steps)
{
    const struct type_traits *traits = &type_traits[from];
    uint8_t codes[MAX_BLOCK], zero = (uint8_t)traits->zero;
    float unused[MAX_GROUPS];
    codec->unpack(from, stored, count, codes, steps, unused);
    for (int64_t i = 0; !traits->levels && i < count; i++)
        levels[i] = (int8_t)(codes[i] - zero);
    for (int64_t i = 0; traits->levels && i < count; i++)
        levels[i] = traits->levels[codes[i]];
}

static float stored_step(enum type type, float step, struct repack_losses *losses)
{
    float stored = type == TYPE_F16    ? f16_widen(f16_narrow(step))
                   : type == TYPE_BF16 ? bf16_widen(bf16_narrow(step))
                                       : step;
    losses->rounded_scales += stored != step;
    return stored;
}

static bool group_fits(const struct codec *codec, enum type from, const uint8_t *stored, int64_t count, int low)
{
    int8_t levels[MAX_BLOCK], least = 0;
    float steps[MAX_GROUPS];
    for (int64_t at = 0; at < count; at += MAX_BLOCK) {
        int64_t size = MIN(MAX_BLOCK, count - at);
        unpack_levels(codec, from, stored + type_bytes(from, at), size, levels, steps);
        for (int64_t i = 0; i < size; i++)
            least = MIN(least, levels[i]);
    }
    return least >= low;
}

void repack_run(const struct codec *codec, enum type from, const uint8_t *stored, int64_t count,
                const struct integer_grid *grid, uint8_t *codes, float *steps, struct repack_losses *losses)
{
    int64_t group = MIN(grid->group, count);
    uint8_t zero = (uint8_t)grid->zero;
    bool fits = true;
    for (int64_t at = 0; at < count; at += MAX_BLOCK) {
        int8_t levels[MAX_BLOCK] = {0};
        float own_steps[MAX_GROUPS];
        int64_t size = MIN(MAX_BLOCK, count - at);
        unpack_levels(codec, from, stored + type_bytes(from, at), size, levels, own_steps);
        for (int64_t block = 0; block < size; block += 32) {
            if ((at + block) % group == 0) {
                fits = grid->low == -grid->zero ||
                       group_fits(codec, from, stored + type_bytes(from, at + block), group, grid->low);
                losses->misfits += !fits;
                if (fits)
                    steps[(at + block) / group] = stored_step(grid->step_type, own_steps[block / 32], losses);
            }
            for (int i = 0; fits && i < 32; i++)
                codes[at + block + i] = (uint8_t)(levels[block + i] + zero);
        }
    }
}

INLINE void pack_blocks(enum type to, const uint8_t *codes, const float *steps, int64_t count, uint8_t *out)
{
    static const uint8_t no_scales[MAX_BLOCK];
    for (int64_t block = 0; block < count / 32; block++)
        planar_pack(to, (uint16_t[2]){f16_narrow(steps[block])}, no_scales, codes + 32 * block,
                    out + block * type_traits[to].bytes);
}

void repack_blocks(const struct codec *codec, enum type from, const uint8_t *stored, int64_t count, enum type to,
                   uint8_t *out, struct repack_losses *losses)
{
    struct integer_grid grid = integer_grid_of(to);
    for (int64_t at = 0; at < count; at += MAX_BLOCK, out += type_bytes(to, MAX_BLOCK)) {
        uint8_t codes[MAX_BLOCK] = {0};
        float steps[MAX_GROUPS] = {0};
        int64_t size = MIN(MAX_BLOCK, count - at);
        repack_run(codec, from, stored + type_bytes(from, at), size, &grid, codes, steps, losses);
        if (to == TYPE_Q4_0)
            pack_blocks(TYPE_Q4_0, codes, steps, size, out);
        else if (to == TYPE_Q5_0)
            pack_blocks(TYPE_Q5_0, codes, steps, size, out);
        else
            pack_blocks(TYPE_Q8_0, codes, steps, size, out);
    }
}

void repack_f8(const uint8_t *stored, int64_t columns, int64_t group, uint8_t *codes, float *scales)
{
    for (int64_t at = 0; at < columns; at += 32, stored += type_traits[TYPE_GROUP_F8].bytes) {
        memcpy(&scales[at / group], stored, sizeof *scales);
        memcpy(codes + at, stored + sizeof *scales, 32);
    }
}
