/* Quantizes a model, and measures the result against it.
 *
 *     cc example.c $(pkg-config --cflags --libs ingot) -o example */
#include <ingot.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    if (argc != 5) {
        fprintf(stderr, "usage: %s SOURCE OUTPUT MIX TEXT\n", argv[0]);
        return 2;
    }
    struct ingot_quantization quantization = {.source = argv[1], .output = argv[2], .mix = argv[3]};
    struct ingot_evaluation evaluation = {.model = argv[2], .reference = argv[1], .text = argv[4], .chunks = 8};
    struct ingot_scores scores;

    struct ingot *ingot = ingot_open(NULL);
    bool ok = ingot_quantize(ingot, &quantization) && ingot_evaluate(ingot, &evaluation, &scores);
    if (ok)
        printf("perplexity %.4f, KL divergence %.6f\n", scores.ppl, scores.kld_mean);
    else
        fprintf(stderr, "%s\n", ingot_error(ingot));
    ingot_close(ingot);
    return !ok;
}
