/* Prints how many F32 multiply-adds a second all threads manage when nothing is loaded or stored. */
#include <omp.h>
#include <stdio.h>

#define CHAINS 12 /* more than any CPU has in flight */
#define ROUNDS 100'000'000

typedef float widest [[gnu::vector_size(__BIGGEST_ALIGNMENT__)]];

/* So that the compiler knows no lane, and drops no chain. */
static thread_local volatile widest kept;

int main(void)
{
    double start = omp_get_wtime();
#pragma omp parallel
    {
        widest sums[CHAINS], half = (widest){0} + 0.5F;
        for (int i = 0; i < CHAINS; i++)
            sums[i] = kept + (float)i;
        for (int round = 0; round < ROUNDS; round++) {
#pragma GCC unroll 12
            for (int i = 0; i < CHAINS; i++)
                sums[i] = sums[i] * half + half;
        }
#pragma GCC unroll 12
        for (int i = 0; i < CHAINS; i++)
            kept = sums[i];
    }
    double lanes = (double)sizeof(widest) / sizeof(float);
    printf("%g\n", lanes * CHAINS * ROUNDS * omp_get_max_threads() / (omp_get_wtime() - start));
    return 0;
}
