#include "quant/folds/scales.h"

#include "common/half.h"

#include <math.h>

/* Beyond these, activations would grow much, or the F16 steps of the source's rows would lose their precision. */
#define LEAST_SCALE 0.25F
#define GREATEST_SCALE 16.0F

/* Storing a gain may move its scale by this share. */
#define GAIN_SLACK 0.1F

struct bounds {
    float low, high;
};

/* A weight can meet two folds, by its row and by its column, so each takes the root of the room that it has. */
static float room_to_grow(float peak)
{
    return fmaxf(sqrtf(F16_MAX / 2 / peak), 1);
}

/* `loudness` is the channel's mean square over the largest, which it must not come to exceed. */
static struct bounds bounds_of(const struct fold_profile *profile, int64_t channel, float loudness)
{
    return (struct bounds){fmaxf(fmaxf(LEAST_SCALE, sqrtf(loudness)), 1 / room_to_grow(profile->source_peaks[channel])),
                           fminf(GREATEST_SCALE, room_to_grow(profile->reader_peaks[channel]))};
}

static float nearest_power_of_two(float scale, struct bounds bounds)
{
    int exponent;
    float fraction = frexpf(scale, &exponent), power = ldexpf(1, exponent - (fraction < (float)M_SQRT1_2));
    return power > bounds.high ? power / 2 : power < bounds.low ? power * 2 : power;
}

static bool is_narrow(const struct folding *folding, const struct tensor *tensor)
{
    const struct fold_target *target = folding_target(folding, tensor);
    return target->fate == FATE_FLOATS && target->type != TYPE_F32;
}

/* A scale can be fitted to one 16-bit number, a gain. Any more stay exact only under a power of two. */
static bool needs_powers_of_two(const struct folding *folding, const struct fold *fold)
{
    bool needs =
        (!fold_is_in_norm(fold) && is_narrow(folding, fold->source)) || (fold->bias && is_narrow(folding, fold->bias));
    for (int i = 0; i < fold->reader_count; i++)
        needs |= is_narrow(folding, fold->readers[i]);
    return needs;
}

/* The scale that gives the nearest gain that can be stored, or 1 if that is more than `slack` away. */
static float fit_to_gain(float scale, float gain, const struct fold_target *target, float slack)
{
    const struct codec *codec = codec_for(ISA_PLAIN);
    float stored = gain / scale - target->shift;
    uint16_t bits;
    codec->narrow(target->type, &stored, 1, &bits);
    codec->decode(target->type, &bits, 1, &stored);
    float fitted = gain / (stored + target->shift);
    return fabsf(fitted - scale) <= slack * scale ? fitted : 1;
}

/* Sums the columns' energies into `channels`, and returns the largest. */
static float gather_energies(const struct fold *fold, float *channels)
{
    float largest = 0;
    memset(channels, 0, (size_t)fold->channels * sizeof *channels);
    for (int64_t i = 0; i < fold->columns; i++)
        channels[fold_channel(fold, i)] += fold->energies[i] / (float)fold->sharing;
    for (int64_t i = 0; i < fold->channels; i++)
        largest = fmaxf(largest, channels[i]);
    return largest;
}

/* Of the channels that have inputs and weights. */
static double mean_log_ratio(const float *energies, const float *squares, int64_t channels)
{
    double total = 0, count = 0;
    for (int64_t i = 0; i < channels; i++) {
        double ratio = (double)energies[i] / squares[i];
        total += isnormal(ratio) ? log(ratio) : 0;
        count += isnormal(ratio) ? 1 : 0;
    }
    return total / fmax(count, 1);
}

void fold_scales(const struct folding *folding, const struct fold *fold, const struct fold_profile *profile,
                 float strength, float *scales)
{
    float loudest = gather_energies(fold, scales);
    double centre = mean_log_ratio(scales, profile->squares, fold->channels);
    bool powers = needs_powers_of_two(folding, fold), fits_gain = profile->gains && is_narrow(folding, fold->source);
    for (int64_t i = 0; i < fold->channels; i++) {
        struct bounds bounds = bounds_of(profile, i, scales[i] / loudest);
        double ratio = (double)scales[i] / profile->squares[i];
        double wanted = isnormal(ratio) ? exp(strength / 2 * (log(ratio) - centre)) : 1;
        float scale = (float)fmin(fmax(wanted, bounds.low), bounds.high);
        if (powers)
            scale = nearest_power_of_two(scale, bounds);
        if (fits_gain)
            scale =
                fit_to_gain(scale, profile->gains[i], folding_target(folding, fold->source), powers ? 0 : GAIN_SLACK);
        scales[i] = scale;
    }
}
